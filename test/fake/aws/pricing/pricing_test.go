package pricing_test

import (
	"strings"
	"testing"

	awspricing "github.com/aws/aws-sdk-go-v2/service/pricing"
	"github.com/aws/aws-sdk-go-v2/service/pricing/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/clock"

	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/pricing"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ssm"
)

func newGateway() *gateway.Gateway {
	account := gateway.New(clock.RealClock{})
	pricing.Register(account, ec2.New(account, ssm.New(account)))
	return account
}

func newInput(filterType types.FilterType, field, value string) *awspricing.GetProductsInput {
	return &awspricing.GetProductsInput{
		ServiceCode: new("AmazonEC2"), Filters: []types.Filter{{Type: filterType, Field: &field, Value: &value}},
	}
}

func TestFiltersSelectEveryVariantOfTheMatchingTypes(t *testing.T) {
	client := awspricing.NewFromConfig(newGateway().Config(gateway.AdminKey))
	for expectedCount, input := range map[int]*awspricing.GetProductsInput{
		0:  newInput("TERM_MATCH", "regionCode", "eu-west-1"),
		1:  newInput("EQUALS", "instanceType", "g4dn.metal"),
		6:  newInput("TERM_MATCH", "InstanceType", "G5.xlarge"),
		12: newInput("ANY_OF", "instanceType", "g5.xlarge,m5.large,g5"),
		48: newInput("CONTAINS", "instanceType", "g6e."),
	} {
		var products []string
		for pages := awspricing.NewGetProductsPaginator(client, input); pages.HasMorePages(); {
			page, err := pages.NextPage(t.Context())
			require.NoError(t, err)
			products = append(products, page.PriceList...)
		}
		assert.Len(t, products, expectedCount)
	}
}

func TestInvalidOrUnauthorizedRequestIsRejected(t *testing.T) {
	account := newGateway()
	account.SetPrincipal("ROLE", gateway.Principal{ARN: gateway.RoleARN("no-policy")})
	for expected, test := range map[string]struct{ accessKey, region, value string }{
		"AccessDeniedException":     {"ROLE", "us-east-1", "g5.xlarge"},
		"no endpoint in us-west-2":  {gateway.AdminKey, "us-west-2", "g5.xlarge"},
		"InvalidParameterException": {gateway.AdminKey, "us-east-1", strings.Repeat("g", 1025)},
	} {
		config := account.Config(test.accessKey)
		config.Region = test.region
		_, err := awspricing.NewFromConfig(config).GetProducts(t.Context(), newInput("ANY_OF", "instanceType", test.value))
		assert.ErrorContains(t, err, expected)
	}
}
