package pricingclient

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/pricing"
	"github.com/aws/aws-sdk-go-v2/service/pricing/types"

	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
)

// maxNamesPerFilter keeps a list of instance types within the 1,024 characters of a filter's value.
const maxNamesPerFilter = 48

// ListOnDemandPrices returns the hourly Linux prices of instanceTypes by name. With an error, it returns the prices
// that it read before. In a partition without the Pricing API it makes no call, and returns no price.
func (c *Client) ListOnDemandPrices(ctx context.Context, instanceTypes []*cloudprovider.InstanceType) (map[string]float64, error) {
	prices := map[string]float64{}
	if c.pricing == nil || len(instanceTypes) == 0 {
		return prices, nil
	}
	// The price list has some bare-metal types only with dedicated tenancy.
	for _, tenancy := range []string{"Shared", "Dedicated"} {
		var names []string
		for _, instanceType := range instanceTypes {
			if prices[instanceType.Name] == 0 && (tenancy == "Shared" || instanceType.Metal) {
				names = append(names, instanceType.Name)
			}
		}
		for chunk := range slices.Chunk(names, maxNamesPerFilter) {
			if err := c.readProducts(ctx, chunk, tenancy, prices); err != nil {
				return prices, fmt.Errorf("reading the on-demand prices of %s: %w", c.region, err)
			}
		}
	}
	if len(prices) == 0 {
		return prices, fmt.Errorf("pricing:GetProducts returned no on-demand price in %s for regionCode=%s", c.currency, c.region)
	}
	return prices, nil
}

// readProducts adds the prices of the named types to prices.
func (c *Client) readProducts(ctx context.Context, names []string, tenancy string, prices map[string]float64) error {
	newFilter := func(field, value string) types.Filter {
		return types.Filter{Type: types.FilterTypeTermMatch, Field: &field, Value: &value}
	}
	pages := pricing.NewGetProductsPaginator(c.pricing, &pricing.GetProductsInput{
		ServiceCode: new("AmazonEC2"), FormatVersion: new("aws_v1"), MaxResults: new(int32(100)),
		Filters: []types.Filter{
			{Type: types.FilterTypeAnyOf, Field: new("instanceType"), Value: new(strings.Join(names, ","))},
			newFilter("regionCode", c.region), newFilter("tenancy", tenancy), newFilter("operatingSystem", "Linux"),
			newFilter("preInstalledSw", "NA"), newFilter("capacitystatus", "Used"), newFilter("marketoption", "OnDemand"),
		},
	})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		for _, document := range page.PriceList {
			// Of two products for one type, the higher price is kept, so that the result does not depend on their order.
			if name, price := parseProduct(document, c.currency); price > prices[name] && slices.Contains(names, name) {
				prices[name] = price
			}
		}
	}
	return nil
}

type product struct {
	Product struct {
		Attributes struct{ InstanceType string }
	}
	Terms struct {
		OnDemand map[string]struct {
			PriceDimensions map[string]struct {
				Unit         string
				PricePerUnit map[string]json.Number
			}
		}
	}
}

// parseProduct returns a product's instance type and hourly price. price is 0 if it has no valid price in currency.
func parseProduct(document, currency string) (instanceType string, price float64) {
	var parsed product
	if err := json.Unmarshal([]byte(document), &parsed); err != nil {
		return "", 0
	}
	for _, term := range parsed.Terms.OnDemand {
		for _, dimension := range term.PriceDimensions {
			if amount, err := dimension.PricePerUnit[currency].Float64(); err == nil && dimension.Unit == "Hrs" {
				price = max(price, amount)
			}
		}
	}
	return parsed.Product.Attributes.InstanceType, price
}
