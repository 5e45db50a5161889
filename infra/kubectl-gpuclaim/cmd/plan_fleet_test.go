package cmd

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/printer"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/provisioning"
)

func TestFleetTotalsPricesAndCountsReservationsAsPrepaid(t *testing.T) {
	onDemand := &provisioning.NewClaim{Pool: "gpus", InstanceType: "g6.xlarge", CapacityType: cloudprovider.OnDemand, PricePerHour: 0.8048}
	fleet := newFleet([]*provisioning.NewClaim{
		onDemand,
		{Pool: "gpus", InstanceType: "p5.48xlarge", CapacityType: cloudprovider.Reserved, PricePerHour: 0.001},
		{Pool: "gpus", InstanceType: "g5.xlarge", CapacityType: cloudprovider.Spot, PricePerHour: 0.5, IsPriceEstimated: true},
		onDemand, onDemand,
	}, nil)
	var text, encoded strings.Builder
	fleet.Print(printer.New(&text))
	printer.New(&encoded).PrintJSON(fleet)

	assert.Equal(t, `
POOL  TYPE         CAPACITY   COUNT  USD/HOUR EACH      USD/HOUR
gpus  g5.xlarge    spot       1      0.5000 (estimate)  0.5000 (estimate)
gpus  g6.xlarge    on-demand  3      0.8048             2.4144
gpus  p5.48xlarge  reserved   1      prepaid            prepaid
Total: 2.91 USD per hour, at the built-in prices of us-east-1.
`, text.String())
	assert.JSONEq(t, `{"costPerHour": 2.9144, "currency": "USD", "builtInPrices": true, "instances": [
		{"pool": "gpus", "type": "g5.xlarge", "capacityType": "spot", "count": 1, "pricePerHour": 0.5, "priceEstimated": true},
		{"pool": "gpus", "type": "g6.xlarge", "capacityType": "on-demand", "count": 3, "pricePerHour": 0.8048},
		{"pool": "gpus", "type": "p5.48xlarge", "capacityType": "reserved", "count": 1, "pricePerHour": 0}]}`, encoded.String())
}
