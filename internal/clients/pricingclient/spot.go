package pricingclient

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
)

// ListSpotPrices returns the hourly Linux prices of instanceTypes that are in effect at now, by name and zone. With an
// error, it returns the prices that it read before.
func (c *Client) ListSpotPrices(
	ctx context.Context, instanceTypes []*cloudprovider.InstanceType, now time.Time,
) (map[string]map[string]float64, error) {
	// EC2 also returns the last change before StartTime.
	input := &ec2.DescribeSpotPriceHistoryInput{
		StartTime: &now, ProductDescriptions: []string{"Linux/UNIX", "Linux/UNIX (Amazon VPC)"}, MaxResults: new(int32(1000)),
	}
	for _, instanceType := range instanceTypes {
		if instanceType.Spot {
			input.InstanceTypes = append(input.InstanceTypes, types.InstanceType(instanceType.Name))
		}
	}
	if len(input.InstanceTypes) == 0 {
		return nil, nil // An empty list would select every type.
	}
	var changes []types.SpotPrice
	for pages := ec2.NewDescribeSpotPriceHistoryPaginator(c.ec2, input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return getLatestPrices(changes), fmt.Errorf("reading the spot prices of %s: %w", c.region, err)
		}
		changes = append(changes, page.SpotPriceHistory...)
	}
	return getLatestPrices(changes), nil
}

// getLatestPrices returns the last valid price of each type and zone. It sorts changes.
func getLatestPrices(changes []types.SpotPrice) map[string]map[string]float64 {
	slices.SortStableFunc(changes, func(a, b types.SpotPrice) int { return aws.ToTime(a.Timestamp).Compare(aws.ToTime(b.Timestamp)) })
	prices := map[string]map[string]float64{}
	for _, change := range changes {
		price, err := strconv.ParseFloat(aws.ToString(change.SpotPrice), 64)
		if isValid := err == nil && price > 0 && !math.IsInf(price, 1); !isValid {
			continue
		}
		name := string(change.InstanceType)
		if prices[name] == nil {
			prices[name] = map[string]float64{}
		}
		prices[name][aws.ToString(change.AvailabilityZone)] = price
	}
	return prices
}
