package ec2_test

import (
	"testing"

	awsec2 "github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

func TestLowestPriceFleetFollowsThePrices(t *testing.T) {
	for name, test := range map[string]struct {
		market                     types.DefaultTargetCapacityType
		discounted                 ec2.Pool
		expectedType, expectedZone string
	}{
		"list prices":     {"on-demand", ec2.Pool{Market: ec2.Spot}, "g6.2xlarge", ec2.ZoneB},
		"changed price":   {"on-demand", ec2.Pool{Type: "g5.xlarge"}, "g5.xlarge", ec2.ZoneB},
		"spot is by zone": {"spot", ec2.Pool{Market: ec2.OnDemand}, "g6.2xlarge", ec2.ZoneA},
	} {
		a := newAccount(t)
		a.SetPrice(test.discounted, 0.01)
		input := a.newFleetInput(templateData{}, 1,
			newOverride("g5.xlarge", ec2.SubnetB), newOverride("g6.2xlarge", ec2.SubnetB), newOverride("g6.2xlarge", ec2.SubnetA))
		input.TargetCapacitySpecification.DefaultTargetCapacityType = test.market

		ids, _ := a.createFleet(input)

		require.Len(t, ids, 1, name)
		instance, _ := a.GetInstance(ids[0])
		assert.Equal(t, test.expectedType, instance.Type, name)
		assert.Equal(t, test.expectedZone, instance.Zone, name)
	}
}

func TestSpotPriceHistoryRequiresItsPermission(t *testing.T) {
	a := newAccount(t)
	input := &awsec2.DescribeSpotPriceHistoryInput{InstanceTypes: []types.InstanceType{"g5.xlarge"}, AvailabilityZone: new(ec2.ZoneA)}
	a.assumeRole(`"Action":"ec2:DescribeInstances","Resource":"*"`)
	_, err := a.client.DescribeSpotPriceHistory(t.Context(), input)
	require.ErrorContains(t, err, "UnauthorizedOperation")

	a.assumeRole(`"Action":"ec2:DescribeSpotPriceHistory","Resource":"*"`)
	output, err := a.client.DescribeSpotPriceHistory(t.Context(), input)
	require.NoError(t, err)
	assert.Len(t, output.SpotPriceHistory, 2, "Linux and Windows")
}
