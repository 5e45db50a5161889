package provisioning_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
)

func TestRegionalPricesChooseTheTypeAndAreOptional(t *testing.T) {
	for name, test := range map[string]struct {
		capacityType string
		isDenied     bool
		expectedType string
	}{
		"on-demand":          {ec2.OnDemand, false, "g5.2xlarge"},
		"spot":               {ec2.Spot, false, "g5.2xlarge"},
		"Pricing API denied": {ec2.OnDemand, true, "g5.xlarge"},
	} {
		t.Run(name, func(t *testing.T) {
			s := suite.StartWithFakeClock(t, environment.Options{})
			s.EC2.SetPrice(ec2.Pool{Type: "g5.2xlarge", Market: test.capacityType}, 0.1)
			s.Gateway.SetHook(func(r *gateway.Request) gateway.Fault {
				if test.isDenied && r.Service == "pricing" {
					return gateway.Fault{Err: gateway.Errorf("AccessDeniedException", "denied by a service control policy")}
				}
				return gateway.Fault{}
			})
			s.ApplyDynamicPool(environment.DynamicPool{Template: append(withFamily("g5"), environment.WithCapacityTypes(test.capacityType))})
			s.AdvanceClock(time.Minute)
			callCount := s.Gateway.CountCalls("pricing", "GetProducts")
			assert.Positive(t, callCount)

			runOneGPUPods(s, 1)
			s.AdvanceClock(time.Minute)

			assert.Equal(t, map[string]int{test.expectedType: 1}, s.CountLiveInstancesByType())
			assert.Equal(t, callCount, s.Gateway.CountCalls("pricing", "GetProducts"), "neither a pod nor the next pass reads prices")
		})
	}
}
