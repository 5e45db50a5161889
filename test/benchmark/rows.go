package benchmark

import (
	"slices"

	"github.com/gpuclaim/gpuclaim/test/benchmark/workload"
)

// Row is one metric. Lower values are better.
type Row struct {
	ID      string `json:"id"`
	Measure string `json:"measure"`
	Unit    string `json:"unit"`
	// Baseline is the value for Karpenter v1.14.0 on two cores, with kube-apiserver 1.34 and an EC2 latency of 13 ms.
	// It was measured separately; the benchmark does not run Karpenter.
	Baseline *float64 `json:"baseline,omitempty"`
	Target   *float64 `json:"target,omitempty"`

	// Value is nil if the experiment failed.
	Value *float64 `json:"value"`
	// Ratio is Value divided by Baseline.
	Ratio  *float64 `json:"ratio,omitempty"`
	Met    *bool    `json:"met,omitempty"`
	Detail string   `json:"detail,omitempty"`
}

func (r *Row) setValue(value float64, detail string) {
	r.Value = &value
	r.Detail = detail
	if r.Baseline != nil {
		r.Ratio = new(value / *r.Baseline)
	}
	if r.Target != nil {
		r.Met = new(value <= *r.Target)
	}
}

func listRows() []*Row {
	newRow := func(id, measure, unit string) *Row { return &Row{ID: id, Measure: measure, Unit: unit} }
	newTargetRow := func(id, measure, unit string, target float64) *Row {
		return &Row{ID: id, Measure: measure, Unit: unit, Target: &target}
	}
	newBaselineRow := func(id, measure, unit string, baseline, target float64) *Row {
		return &Row{ID: id, Measure: measure, Unit: unit, Baseline: &baseline, Target: &target}
	}
	const maxCostRatio = 1.05
	var packingRows, arrivalRows []*Row
	for _, batch := range workload.ListBatches() {
		baseline := batch.KarpenterCost / batch.OptimalCost
		packingRows = append(packingRows, newBaselineRow("packing/"+batch.Name, "Planned cost over the optimum", "", baseline, maxCostRatio))
		if len(batch.Shapes) > 1 {
			arrivalRows = append(arrivalRows, newRow("provision/"+batch.Name, "Cost over the optimum, as pods arrive and the scheduler binds them", ""))
		}
	}
	return slices.Concat(packingRows, []*Row{
		newTargetRow("packing/seeded", "The same, worst of 200 random batches", "", maxCostRatio),
		newBaselineRow("provision/launch", "Unschedulable pod to `CreateFleet`, by webhook", "ms", 1140, 100),
		newBaselineRow("provision/remove", "Last pod deleted to `TerminateInstances`, `consolidateAfter: 0s`", "s", 26, 5),
		newTargetRow("plan/time", "Planning 1,000 pods of 50 shapes", "ms", 500),
		newTargetRow("plan/memory", "Peak memory of `provision` for them", "MiB", 128),
		newRow("plan/pods", "Planning 10,000 pods of 50 shapes", "ms"),
		newRow("plan/shapes", "Planning 1,000 pods of 1,000 shapes", "ms"),
		newRow("provision/thousand", "1,000 pending pods of 50 shapes to all provider ids", "s"),
	}, arrivalRows, []*Row{
		newBaselineRow("launch/admission", "Claim to `CreateFleet`, warm, by admission", "ms", 90, 30),
		newBaselineRow("launch/audit", "The same by audit log, with no delivery delay", "ms", 90, 45),
		newBaselineRow("burst/identical", "100 identical claims, all with provider ids", "s", 4.65, 2),
		newBaselineRow("burst/identical-calls", "Their `CreateFleet` calls", "", 27, 10),
		newBaselineRow("burst/mixed", "100 claims of 10 types", "s", 5.4, 2.5),
		newBaselineRow("burst/mixed-calls", "Their `CreateFleet` calls", "", 78, 30),
		newBaselineRow("delete/one", "Delete to `TerminateInstances`, no Node", "ms", 217, 50),
		newBaselineRow("delete/hundred", "EC2 calls to delete 100 claims", "", 105, 30),
		newBaselineRow("cold/launch", "Process start to `CreateFleet`", "ms", 1430, 150),
		newBaselineRow("cold/calls", "AWS calls up to and with that one", "", 25, 4),
		newBaselineRow("orphan", "Idle orphan to `TerminateInstances`, with events", "s", 61, 20),
		newBaselineRow("death", "Instance termination to claim deletion, with events", "s", 93, 1),
		newBaselineRow("memory", "Peak memory of one process, 100 claims", "MiB", 226, 60),
		newBaselineRow("binary", "Largest binary", "MB", 111, 25),
		newBaselineRow("idle/calls", "AWS calls a minute when idle", "", 8, 4),
		newBaselineRow("cost/100", "Idle cost per month, 100 nodes", "USD", 72, 5),

		newTargetRow("cost/0", "Idle cost per month, no nodes", "USD", 5),
		newTargetRow("cost/5000", "Idle cost per month, 5,000 nodes", "USD", 5),
		newTargetRow("thousand/launch", "1,000 identical claims, EC2's throttles, `CreateFleet` in 1 s", "s", 60),
		newTargetRow("thousand/dead-letters", "Their dead letters", "", 0),
		newTargetRow("interruption/eviction", "Spot warning to first eviction with 2,000 claims waiting for capacity", "s", 2),
		newRow("interruption/queue-depth", "Peak depth of the main queue meanwhile", ""),
		newRow("sweep/500", "Sweep of 500 instances, claims and Nodes", "s"),
		newTargetRow("sweep/5000", "Sweep of 5,000", "s", 5),
		newTargetRow("sweep/memory", "Its peak memory", "MiB", 128),
		newTargetRow("sweep/growth", "Its time over that of 500", "", 12),
		newTargetRow("idle/writes", "Kubernetes writes per claim in an idle sweep of 5,000", "", 0),
		newRow("idle/pass-100", "Scheduled pass of `provision`, 100 nodes", "s"),
		newRow("idle/pass-5000", "The same, 5,000 nodes", "s"),
		newTargetRow("noise/instances", "EC2 calls when 1,000 unrelated instances terminate", "", 0),
		newTargetRow("noise/audit", "Invocations for 1,000 unrelated Kubernetes writes", "", 0),

		newRow("launch/any-type", "Claim for any instance type to `CreateFleet`", "ms"),
		newRow("cold/all", "Claim to `CreateFleet` with every function cold", "ms"),
		newRow("link/1", "Link 1 instance", "ms"),
		newRow("link/50", "Link 50", "ms"),
		newRow("gang/2", "Gang of 2, from its last claim to all provider ids", "ms"),
		newRow("gang/64", "Gang of 64", "ms"),
		newRow("pods-gang/4", "Gang of 4 pods, from its last pod to all provider ids", "ms"),
		newTargetRow("pods-gang/64", "Gang of 64 pods", "ms", 2000),
		newTargetRow("pods-gang/64-calls", "Its `CreateFleet` calls", "", 1),
		newRow("request/64", "ProvisioningRequest for 64 nodes to all provider ids", "ms"),
		newRow("request/provisioned", "Its last Node Ready to `Provisioned=True`", "ms"),
		newRow("waiting-gangs/10", "Scheduled pass of `provision`, 10 gangs waiting for a limit", "ms"),
		newRow("waiting-gangs/100", "The same, 100 gangs", "ms"),
		newRow("pool/up-1", "Pool from 0 to 1 provider id", "ms"),
		newRow("pool/up-100", "Pool from 0 to 100", "ms"),
		newRow("pool/down-1", "Pool from 1 to no claim", "ms"),
		newRow("pool/down-100", "Pool from 100 to no claim", "ms"),
		newRow("drain/5", "Delete to `TerminateInstances`, 5 pods", "s"),
		newRow("drain/500", "The same, 500 pods", "s"),
		newRow("forward/one", "`forward`, one record", "ms"),
		newRow("forward/full", "`forward`, 1 MiB of records", "ms"),
		newRow("admit/cold", "`admit`, cold", "ms"),
		newRow("admit/warm", "`admit`, warm", "ms"),
		newRow("admit/large", "`admit`, a claim of 200 KiB", "ms"),
		newRow("class/first", "First class to Ready, reading the instance catalogue", "ms"),
		newRow("class/next", "A further class to Ready", "ms"),
	})
}
