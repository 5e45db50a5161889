// Package pricingclient reads on-demand prices from the Pricing API, and spot prices from EC2. It is apart from
// awsclient so that only the binaries that need prices link the Pricing SDK.
package pricingclient

import (
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/pricing"
)

// Client reads the prices of one region.
type Client struct {
	region, currency string
	ec2              *ec2.Client
	// pricing is nil in a partition where the Pricing API is not used.
	pricing *pricing.Client
}

// New returns a client for config.Region. It makes no call.
func New(config aws.Config) *Client {
	endpointRegion, currency := getPricingEndpoint(config.Region)
	client := &Client{region: config.Region, currency: currency, ec2: ec2.NewFromConfig(config)}
	if endpointRegion != "" {
		client.pricing = pricing.NewFromConfig(config, func(options *pricing.Options) { options.Region = endpointRegion })
	}
	return client
}

// Currency returns the ISO 4217 code of the region's prices.
func (c *Client) Currency() string { return c.currency }

// getPricingEndpoint returns the region of the nearest Pricing API endpoint in the partition of region, and the
// partition's currency. endpointRegion is empty in GovCloud, which has no endpoint, and in the isolated partitions.
func getPricingEndpoint(region string) (endpointRegion, currency string) {
	area, _, _ := strings.Cut(region, "-")
	switch {
	case strings.HasPrefix(region, "us-gov-"), strings.Contains(region, "-iso"):
		return "", "USD"
	case area == "cn":
		return "cn-northwest-1", "CNY"
	case area == "eusc":
		return "eusc-de-east-1", "EUR"
	case area == "eu":
		return "eu-central-1", "USD"
	case area == "ap":
		return "ap-south-1", "USD"
	}
	return "us-east-1", "USD"
}
