package pricingclient_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/clock"

	"github.com/gpuclaim/gpuclaim/internal/clients/awsclient"
	"github.com/gpuclaim/gpuclaim/internal/clients/pricingclient"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/test/builders"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/pricing"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ssm"
	"github.com/gpuclaim/gpuclaim/test/fake/unitenv"
)

type account struct {
	*ec2.Service
	gateway *gateway.Gateway
	client  *pricingclient.Client
	types   []*cloudprovider.InstanceType
}

func newAccount(t *testing.T) account {
	a := account{gateway: gateway.New(clock.RealClock{})}
	a.Service = ec2.New(a.gateway, ssm.New(a.gateway))
	pricing.Register(a.gateway, a.Service)
	a.client = pricingclient.New(a.gateway.Config(gateway.AdminKey))
	catalog, err := awsclient.New(a.gateway.Config(gateway.AdminKey)).ListInstanceTypes(t.Context())
	require.NoError(t, err)
	a.types = catalog.Types
	return a
}

func TestOnDemandPricesAreThoseOfPlainLinuxInstances(t *testing.T) {
	a := newAccount(t)

	actual, err := a.client.ListOnDemandPrices(t.Context(), a.types)

	require.NoError(t, err)
	assert.Len(t, actual, len(a.types))
	assert.Subset(t, actual, map[string]float64{"g5.xlarge": 1.006, "g4dn.metal": 7.824, "p4d.24xlarge": 21.957642, "inf2.xlarge": 0.7582})
	assert.Equal(t, 5, a.gateway.CountCalls("pricing", "GetProducts"), "two filters of two pages each, and one for bare metal")
}

func TestFailedPageKeepsTheEarlierPrices(t *testing.T) {
	a := newAccount(t)
	a.gateway.SetHook(func(*gateway.Request) gateway.Fault {
		if a.gateway.CountCalls("pricing", "GetProducts") == 0 {
			return gateway.Fault{}
		}
		return gateway.Fault{Err: gateway.Errorf("ExpiredNextTokenException", "injected")}
	})

	actual, err := a.client.ListOnDemandPrices(t.Context(), a.types)

	require.ErrorContains(t, err, "ExpiredNextTokenException")
	assert.Len(t, actual, 25)
}

// hostRecorder fails every request without opening a connection.
type hostRecorder struct{ host string }

func (r *hostRecorder) Do(request *http.Request) (*http.Response, error) {
	r.host = request.URL.Host
	return nil, errors.New("no network")
}

func TestEndpointAndCurrencyFollowThePartition(t *testing.T) {
	for region, expected := range map[string]struct{ host, currency string }{
		"us-west-2":      {"api.pricing.us-east-1.amazonaws.com", "USD"},
		"sa-east-1":      {"api.pricing.us-east-1.amazonaws.com", "USD"},
		"eu-north-1":     {"api.pricing.eu-central-1.amazonaws.com", "USD"},
		"ap-northeast-1": {"api.pricing.ap-south-1.amazonaws.com", "USD"},
		"cn-north-1":     {"api.pricing.cn-northwest-1.amazonaws.com.cn", "CNY"},
		"eusc-de-east-1": {"api.pricing.eusc-de-east-1.amazonaws.eu", "EUR"},
		"us-gov-west-1":  {"", "USD"},
		"eu-isoe-west-1": {"", "USD"},
	} {
		recorder := &hostRecorder{}
		client := pricingclient.New(aws.Config{Region: region, HTTPClient: recorder, RetryMaxAttempts: 1})
		_, err := client.ListOnDemandPrices(t.Context(), builders.NewCatalog().Types)
		assert.Equal(t, expected.host, recorder.host, region)
		assert.Equal(t, expected.host != "", err != nil, region)
		assert.Equal(t, expected.currency, client.Currency(), region)
	}
}

func TestOnlyValidHourlyPricesInTheRegionsCurrencyAreKept(t *testing.T) {
	newProduct := func(name, unit, currency, price string) string {
		return fmt.Sprintf(`{"product":{"attributes":{"instanceType":%q}},
			"terms":{"OnDemand":{"a":{"priceDimensions":{"b":{"unit":%q,"pricePerUnit":{%q:%q}}}}}}}`, name, unit, currency, price)
	}
	invalidProducts := []string{
		"not JSON", newProduct("m5.large", "Hrs", "CNY", "1"), newProduct("g6.xlarge", "Hrs", "USD", "1"),
		newProduct("g5g.xlarge", "Quantity", "CNY", "1"), newProduct("p2.xlarge", "Hrs", "CNY", "0.0000000000"),
		newProduct("inf2.xlarge", "Hrs", "CNY", "NaN"), newProduct("g6f.large", "Hrs", "CNY", "1e999"),
	}
	listPrices := func(products []string) (map[string]float64, error) {
		body, err := json.Marshal(map[string][]string{"PriceList": products})
		require.NoError(t, err)
		config := unitenv.NewAWSConfig(func(string) (int, string) { return http.StatusOK, string(body) })
		config.Region = "cn-north-1"
		return pricingclient.New(config).ListOnDemandPrices(t.Context(), builders.NewCatalog().Types)
	}

	_, err := listPrices(invalidProducts)
	require.EqualError(t, err, "pricing:GetProducts returned no on-demand price in CNY for regionCode=cn-north-1")
	actual, err := listPrices(append(invalidProducts, newProduct("g5.xlarge", "Hrs", "CNY", "9.5138900000")))
	require.NoError(t, err)
	assert.Equal(t, map[string]float64{"g5.xlarge": 9.51389}, actual)
}

func TestSpotPricesAreByZone(t *testing.T) {
	a := newAccount(t)
	a.SetPrice(ec2.Pool{Type: "g5.xlarge", Zone: ec2.ZoneB, Market: ec2.Spot}, 0.9)
	a.SetOffered("g5.xlarge", ec2.ZoneC, false)

	actual, err := a.client.ListSpotPrices(t.Context(), a.types, time.Now())

	require.NoError(t, err)
	assert.Len(t, actual, len(a.types))
	assert.Equal(t, map[string]float64{ec2.ZoneA: 0.3521, ec2.ZoneB: 0.9}, actual["g5.xlarge"])
	assert.Equal(t, 1, a.gateway.CountCalls("ec2", "DescribeSpotPriceHistory"))
}

func TestLatestValidSpotPriceIsKeptAfterAFailedPage(t *testing.T) {
	const item = `<item><instanceType>g5.xlarge</instanceType><availabilityZone>a</availabilityZone>
		<spotPrice>%s</spotPrice><timestamp>2027-03-01T0%d:00:00Z</timestamp></item>`
	pages := []string{fmt.Sprintf(item, "NaN", 4) + fmt.Sprintf(item, "0.5", 3), fmt.Sprintf(item, "0.4", 1)}
	client := pricingclient.New(unitenv.NewAWSConfig(func(string) (int, string) {
		if len(pages) == 0 {
			return http.StatusForbidden, "<Response><Errors><Error><Code>UnauthorizedOperation</Code></Error></Errors></Response>"
		}
		page := pages[0]
		pages = pages[1:]
		return http.StatusOK, fmt.Sprintf(`<DescribeSpotPriceHistoryResponse><spotPriceHistorySet>%s</spotPriceHistorySet>
			<nextToken>t%d</nextToken></DescribeSpotPriceHistoryResponse>`, page, len(pages))
	}))

	actual, err := client.ListSpotPrices(t.Context(), builders.NewCatalog().Types, builders.Now)

	require.ErrorContains(t, err, "UnauthorizedOperation")
	assert.Equal(t, map[string]map[string]float64{"g5.xlarge": {"a": 0.5}}, actual)
}

func TestGPUCatalogOfTheBuildersEqualsTheSimulatedOne(t *testing.T) {
	simulated := cloudprovider.Catalog{Types: newAccount(t).types}
	for _, built := range builders.NewGPUCatalog().Types {
		actual := *simulated.FindInstanceType(built.Name)
		assert.Equal(t, []string{ec2.ZoneA, ec2.ZoneB, ec2.ZoneC}, actual.Zones, built.Name)
		actual.Zones = built.Zones
		actual.EFACards = append([]int32(nil), actual.EFACards...) // An empty slice becomes nil.
		actual.CPUManufacturer = ""
		actual.Hypervisor = ""
		assert.Equal(t, *built, actual)
	}
}
