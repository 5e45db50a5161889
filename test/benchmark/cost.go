package benchmark

import (
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
)

// List prices in us-east-1, in US dollars, excluding the free tier.
const (
	pricePerInvocation = 0.20 / 1e6
	pricePerGBSecond   = 0.0000133334 // arm64
	pricePerQueueCall  = 0.40 / 1e6
	pricePerEvent      = 1.00 / 1e6
	pricePerLogGB      = 0.50
	pricePerMetric     = 0.30
	pricePerAlarm      = 0.10
	pricePerNATHour    = 0.045
)

// Assumptions about AWS that the local environment cannot measure.
const (
	hoursPerMonth = 730
	sweepsPerHour = 60
	// fullCoreMB is the memory size at which Lambda allocates one vCPU.
	fullCoreMB = 1769
	// emptyPollsPerHour assumes five pollers per event source mapping, each with a 20 s long poll.
	emptyPollsPerHour = 5 * 180
	// platformLogBytes is the size of the START, END and REPORT lines of one invocation.
	platformLogBytes = 350
	eventsPerCall    = 10
)

// Cost is the monthly cost of a deployment with a constant number of nodes.
type Cost struct {
	Nodes       int     `json:"nodes"`
	Invocations float64 `json:"invocations"`
	GBSeconds   float64 `json:"gbSeconds"`
	SweepCalls  int     `json:"awsCallsPerSweep"`

	Lambda     float64 `json:"lambda"`
	Messaging  float64 `json:"messaging"`
	Logs       float64 `json:"logs"`
	Monitoring float64 `json:"monitoring"`
	Total      float64 `json:"total"`

	// Total excludes these costs. OwnAudit and NodeAudit apply if audit logging is enabled, and NAT if the functions
	// run in a VPC.
	OwnAudit  float64 `json:"ownAudit"`
	NodeAudit float64 `json:"nodeAudit"`
	NAT       float64 `json:"nat"`
}

// costModel holds the measurements that do not depend on the size of the fleet.
type costModel struct {
	// refreshUsage is the usage of resolving a GPUNodeClass, the only work of an idle reconcile function.
	refreshUsage                                           invocationUsage
	refreshesPerHour, queueCallsPerHour, eventCallsPerHour int
	nodeAuditBytesPerHour                                  int
	// passesPerHour counts the invocations of provision. Each is charged as a scheduled pass.
	passesPerHour int
}

// computeGBSeconds scales the CPU time by the vCPU fraction that Lambda allocates for memoryMB.
func (u invocationUsage) computeGBSeconds() float64 {
	slowdownFactor := max(fullCoreMB/float64(u.memoryMB)-1, 0)
	return (u.wallTime.Round(time.Millisecond).Seconds() + u.cpuTime.Seconds()*slowdownFactor) * float64(u.memoryMB) / 1024
}

func (m costModel) computeMonthlyCost(h *harness, nodes int, sweep, pass invocationUsage) Cost {
	sweeps := float64(sweepsPerHour * hoursPerMonth)
	refreshes := float64(m.refreshesPerHour * hoursPerMonth)
	passes := float64(m.passesPerHour * hoursPerMonth)
	sumMonthly := func(getAmount func(invocationUsage) float64) float64 {
		return sweeps*getAmount(sweep) + refreshes*getAmount(m.refreshUsage) + passes*getAmount(pass)
	}
	computeLogCost := func(bytes float64) float64 { return bytes / (1 << 30) * pricePerLogGB }
	cost := Cost{
		Nodes: nodes, SweepCalls: sweep.awsCallCount, Invocations: sweeps + refreshes + passes,
		GBSeconds: sumMonthly(invocationUsage.computeGBSeconds),
		OwnAudit:  computeLogCost(sumMonthly(func(u invocationUsage) float64 { return float64(u.auditBytes) })),
		NodeAudit: computeLogCost(float64(nodes * m.nodeAuditBytesPerHour * hoursPerMonth)),
		NAT:       pricePerNATHour * hoursPerMonth,
	}
	cost.Lambda = cost.Invocations*pricePerInvocation + cost.GBSeconds*pricePerGBSecond
	// Each message is also received and deleted.
	cost.Messaging = hoursPerMonth * (float64(3*m.queueCallsPerHour+h.countPolledQueues()*emptyPollsPerHour)*pricePerQueueCall + float64(eventsPerCall*m.eventCallsPerHour)*pricePerEvent)
	cost.Logs = computeLogCost(sumMonthly(func(u invocationUsage) float64 { return float64(u.logBytes) }) + cost.Invocations*platformLogBytes)
	cost.Monitoring = float64(h.countMetrics())*pricePerMetric + float64(h.countAlarms())*pricePerAlarm
	cost.Total = cost.Lambda + cost.Messaging + cost.Logs + cost.Monitoring
	return cost
}

// countPolledQueues counts the template's enabled SQS event source mappings.
func (h *harness) countPolledQueues() int {
	count := 0
	for _, function := range h.Template.Functions {
		for _, event := range function.Events {
			if event.SQS != nil && event.SQS.Enabled {
				count++
			}
		}
	}
	return count
}

// countMetrics counts the metrics in the last sweep's embedded metric format log line.
func (h *harness) countMetrics() int {
	_, tail, found := strings.CutLast(h.Log.String(), `"CloudWatchMetrics"`)
	require.True(h, found, "the log has no CloudWatchMetrics line")
	line, _, _ := strings.Cut(tail, "\n")
	return strings.Count(line, `"Unit"`)
}

func (h *harness) countAlarms() int {
	count := 0
	for _, resource := range h.Template.PassiveResources {
		if resource.Type == "AWS::CloudWatch::Alarm" {
			count++
		}
	}
	return count
}

func buildCostTable(costs []Cost) table {
	lines := table{{
		"Nodes", "Invocations a month", "GB-seconds", "AWS calls a sweep", "Lambda", "SQS, EventBridge", "Logs", "Metrics, alarms", "Total",
		"Excluded: audit records of gpuclaim", "Excluded: audit records of kubelets", "Excluded: one NAT gateway",
	}}
	for _, c := range costs {
		lines = append(lines, []string{
			strconv.Itoa(c.Nodes), formatNumber(c.Invocations), formatNumber(c.GBSeconds), strconv.Itoa(c.SweepCalls),
			formatDollars(c.Lambda), formatDollars(c.Messaging), formatDollars(c.Logs), formatDollars(c.Monitoring), formatDollars(c.Total),
			formatDollars(c.OwnAudit), formatDollars(c.NodeAudit), formatDollars(c.NAT),
		})
	}
	return lines
}
