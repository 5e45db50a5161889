package faultinjection

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/lambda"
)

// randomizedRun is a simulation in which every choice is derived from a seed.
type randomizedRun struct {
	*simulation
	random *rand.Rand
	faultProbabilities

	lastInvocation *invocation
	// delayedDeliveries are the events and messages whose delivery is delayed.
	delayedDeliveries []delayedDelivery
	nextSweepTime     time.Time
	nameCount         int
	// usesPool adds the actions on a pool, and usesProtection the pods that block or tolerate a drain.
	usesPool, usesProtection bool
}

// faultProbabilities has the probability of each kind of fault. A run enables only some kinds, because with all of them
// it would make no progress.
type faultProbabilities struct {
	faults []fault
	// failureRate and stallRate are probabilities per mutating call. serveRandomCall scales them for other calls.
	failureRate, stallRate float64
	// deliveryFaultRate is the probability per event or message. sameInvocationRate is the probability that the next
	// call is selected from lastInvocation.
	deliveryFaultRate, sameInvocationRate float64
	// garbageCollectionRate is the probability per step that the garbage collector runs before other pending work.
	garbageCollectionRate float64
}

type delayedDelivery struct {
	dueAt   time.Time
	deliver func()
}

func pickRandom[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (r *randomizedRun) sampleBool(probability float64) bool { return r.random.Float64() < probability }

func (r *randomizedRun) sampleDuration(maxDuration time.Duration) time.Duration {
	return time.Duration(1+r.random.Int64N(maxDuration.Milliseconds())) * time.Millisecond
}

// runSeed runs the actions and faults of seed in sim, and then runs without faults until convergence.
func runSeed(sim *simulation, seed uint64) {
	r := &randomizedRun{simulation: sim, random: rand.New(rand.NewPCG(seed, 0))}
	r.initializeRun(0.15)
	if r.capacityBlockID != "" {
		r.createGang()
	} else if r.usesPool {
		r.startPool()
	} else if r.usesProtection || r.sampleBool(0.4) { // Many actions require a running instance.
		r.createRandomClaims()
		r.runSteps(maxCallCount, 5*time.Second)
		r.startPod()
	}
	if r.usesProtection && r.sampleBool(0.5) { // Random actions seldom drain a Node that has a protected pod.
		r.startPod()
		r.deleteClaimWithPods()
		r.runRandomSteps()
	}
	r.runRandomActions(r.runRandomAction)
	r.stopFaults()
	r.runUntilConverged()
	if r.usesProtection && len(r.violations) == 0 {
		r.removeProtection()
		r.runUntilConverged()
	}
	if len(r.violations) == 0 {
		r.checkResyncIsComplete()
	}
	if r.sampleBool(0.1) && len(r.violations) == 0 {
		r.checkStaleRecordsDeleted()
	}
}

// runRandomActions calls runAction several times, with a random number of steps after each call.
func (r *randomizedRun) runRandomActions(runAction func()) {
	for range 3 + r.random.IntN(8) {
		runAction()
		// The next action occurs during the functions' calls, shortly after them, or much later.
		switch r.random.IntN(6) {
		case 0, 1, 2:
			r.runSteps(r.random.IntN(40), time.Minute)
		case 3, 4:
			r.runSteps(maxCallCount, r.sampleDuration(5*time.Second))
		default:
			r.runSteps(maxCallCount, r.sampleDuration(70*time.Second))
		}
	}
	r.runSteps(maxCallCount, r.sampleDuration(15*time.Second))
}

func (r *randomizedRun) stopFaults() {
	r.tracef("FAULT INJECTION ENDS")
	r.ec2.SetCapacity(ec2.Pool{}, ec2.Unlimited)
	r.kube.CacheLagWrites = 0
	r.webhook = webhook{isInstalled: r.webhook.isInstalled}
	for _, pending := range r.delayedDeliveries {
		pending.deliver()
	}
}

func (r *randomizedRun) initializeRun(capacityBlockProbability float64) {
	r.kube.UIDSeed = r.random.Uint32()
	r.createClass(r.sampleBool(capacityBlockProbability), pickRandom(r.random, 0, 0, 0, 0, 2, 3))
	r.seedInstance(ec2.Instance{Tags: pickRandom(r.random, r.newForeignTags()...)})

	r.faultProbabilities = faultProbabilities{
		failureRate: pickRandom(r.random, 0, 0.03, 0.1, 0.25), stallRate: pickRandom(r.random, 0, 0.03, 0.1),
		deliveryFaultRate: pickRandom(r.random, 0, 0.2, 0.6), sameInvocationRate: pickRandom(r.random, 0, 0.7, 0.95), garbageCollectionRate: pickRandom(r.random, 0, 0.05, 0.5),
	}
	for range 1 + r.random.IntN(4) {
		r.faults = append(r.faults, pickRandom(r.random, listAllFaults()...))
	}
	r.kube.PageSize = pickRandom(r.random, 0, 0, 2)
	r.kube.CacheLagWrites = pickRandom(r.random, 0, 0, 3, 20)
	settings := ec2.Settings{
		InstanceLag:          pickRandom(r.random, 0, 0, 0, 3*time.Second, 30*time.Second, 290*time.Second),
		TagLag:               pickRandom(r.random, 0, 0, 2*time.Second, 30*time.Second),
		ShuttingDownDuration: pickRandom(r.random, 0, 0, 10*time.Second),
		RetryFailedTokens:    r.sampleBool(0.5), ReplayTerminatedFleets: r.sampleBool(0.5),
	}
	r.ec2.Configure(func(current *ec2.Settings) { *current = settings })
	r.usesPool = r.sampleBool(0.4)
	r.usesProtection = r.sampleBool(0.3)
	r.poolManifest = poolManifest{types: r.pickTypes(), gangSize: pickRandom(r.random, 0, 0, 2), nodeLimit: pickRandom(r.random, 0, 0, 0, 2, 3)}
	if r.sampleBool(0.25) {
		r.installWebhook()
	}
	r.tracef("fault probabilities %+v, EC2 %+v, limit %d, webhook %t", r.faultProbabilities, settings, r.instanceLimit, r.webhook.isInstalled)
	for description, isSatisfied := range map[string]bool{
		"EC2 reads are stale": settings.InstanceLag+settings.TagLag > 0, "cached lists are stale": r.kube.CacheLagWrites > 0, "the class has a limit": r.instanceLimit > 0,
		"EC2 retries a failed token": settings.RetryFailedTokens, "EC2 replays a token's failure": !settings.RetryFailedTokens,
		"the webhook is installed": r.webhook.isInstalled,
	} {
		if isSatisfied {
			r.counters["runs where "+description]++
		}
	}
	r.nextSweepTime = time.Now().Add(r.sampleDuration(time.Minute))
}

// installWebhook enables admission, with a failure rate and commit delays that the seed selects.
func (r *randomizedRun) installWebhook() {
	failureRate := pickRandom(r.random, 0, 0.1, 0.5)
	r.webhook = webhook{isInstalled: true, planReview: func() reviewPlan {
		plan := reviewPlan{isUnavailable: r.sampleBool(failureRate), stepsBeforeCommit: pickRandom(r.random, 0, 0, 3, 25)}
		if r.sampleBool(failureRate) {
			plan.fault = pickRandom(r.random, listAllFaults()...)
		}
		return plan
	}}
}

// runSteps runs until it has taken stepCount steps or duration has elapsed.
func (r *randomizedRun) runSteps(stepCount int, duration time.Duration) {
	for end := time.Now().Add(duration); stepCount > 0 && time.Now().Before(end) && len(r.violations) == 0; stepCount-- {
		if !r.runStep() {
			r.advanceClock(max(time.Until(r.getNextEventTime(end)), time.Millisecond))
		}
	}
}

// runStep performs one step that is possible at the current time, and reports whether there was one.
func (r *randomizedRun) runStep() bool {
	for _, deliver := range r.takeEvents() {
		r.deliverWithFaults("events", deliver, deliver, func() {})
	}
	now := time.Now()
	if i := slices.IndexFunc(r.delayedDeliveries, func(pending delayedDelivery) bool { return !now.Before(pending.dueAt) }); i >= 0 {
		due := r.delayedDeliveries[i]
		r.delayedDeliveries = slices.Delete(r.delayedDeliveries, i, i+1)
		due.deliver()
		return true
	}
	calls := r.listReadyCalls()
	switch {
	case !now.Before(r.nextSweepTime):
		r.nextSweepTime = now.Add(time.Minute)
		r.startSweep()
		return true
	case len(r.workloads)+len(r.podGangs) > 0 && (len(calls) == 0 || r.sampleBool(0.3)) && r.stepPodControllers():
		return true
	case len(r.delayedCalls) > 0 && r.sampleBool(0.03):
		r.applyDelayedCall(pickRandom(r.random, r.delayedCalls...))
		return true
	case r.sampleBool(r.garbageCollectionRate) && r.collectGarbage():
		return true
	case len(calls) == 0 || r.sampleBool(0.3):
		if delivery := r.TakeDelivery(); delivery != nil {
			r.startDelivery(delivery)
			return true
		}
	}
	if len(calls) > 0 {
		r.serveRandomCall(calls)
	}
	return len(calls) > 0 || r.collectGarbage()
}

func (r *randomizedRun) startDelivery(delivery *lambda.Delivery) {
	r.deliverWithFaults("deliveries", func() { r.startInvocation(delivery, true) }, func() { r.startInvocation(delivery, false) }, delivery.Drop)
}

// deliverWithFaults calls deliver, or with probability deliveryFaultRate drops, duplicates or delays the delivery.
func (r *randomizedRun) deliverWithFaults(description string, deliver, duplicate, drop func()) {
	if !r.sampleBool(r.deliveryFaultRate) {
		deliver()
		return
	}
	deliveryFault := pickRandom(r.random, "dropped", "duplicated immediately", "duplicated with a delay", "delayed")
	r.counters[description+" "+deliveryFault]++
	r.tracef("one of the %s is %s", description, deliveryFault)
	dueAt := time.Now().Add(r.sampleDuration(pickRandom(r.random, time.Second, 40*time.Second)))
	switch deliveryFault {
	case "dropped":
		drop()
	case "duplicated immediately":
		deliver()
		duplicate()
	case "duplicated with a delay":
		deliver()
		r.delayedDeliveries = append(r.delayedDeliveries, delayedDelivery{dueAt, duplicate})
	default:
		r.delayedDeliveries = append(r.delayedDeliveries, delayedDelivery{dueAt, deliver})
	}
}

// serveRandomCall selects one of calls, and stalls it, fails it or serves it.
func (r *randomizedRun) serveRandomCall(calls []*call) {
	if len(r.running) > 1 {
		r.counters["calls during concurrent invocations"]++
	}
	sameInvocationCalls := slices.DeleteFunc(slices.Clone(calls), func(c *call) bool { return c.caller != r.lastInvocation })
	if len(sameInvocationCalls) > 0 && r.sampleBool(r.sameInvocationRate) {
		calls = sameInvocationCalls
	}
	c := pickRandom(r.random, calls...)
	r.lastInvocation = c.caller
	rateMultiplier := 1.0
	faults := r.faults
	switch {
	case c.action == "CreateFleet":
		rateMultiplier = 3
		faults = listAllFaults()
	case c.action == "TerminateInstances", c.address.Query.Has("continue"):
		rateMultiplier = 3
	case c.isRead():
		rateMultiplier = 0.25
	}
	if !c.caller.stalledUntil.IsZero() && !c.isRead() {
		r.counters["writes after a stall"]++
		if c.action == "CreateFleet" || c.action == "TerminateInstances" {
			r.counters["launch and termination calls after a stall"]++
		}
	}
	switch {
	case r.sampleBool(r.stallRate * rateMultiplier):
		r.stallInvocation(c, r.sampleDuration(pickRandom(r.random, 3*time.Second, 20*time.Second, 70*time.Second)))
	case r.sampleBool(r.failureRate * rateMultiplier):
		r.serveCall(c, pickRandom(r.random, faults...))
	default:
		r.serveCall(c, noFault)
	}
}

// getNextEventTime returns the time of the next scheduled event, or deadline if that is earlier.
func (r *randomizedRun) getNextEventTime(deadline time.Time) time.Time {
	messageDueTime, _ := r.GetNextDueTime()
	eventTimes := append(r.listPodEventTimes(), messageDueTime, r.nextSweepTime)
	for _, pending := range r.delayedDeliveries {
		eventTimes = append(eventTimes, pending.dueAt)
	}
	for _, pending := range r.running {
		eventTimes = append(eventTimes, pending.stalledUntil, pending.deadline)
		if pending.function == environment.ProvisionFunction && !pending.stalledUntil.After(time.Now()) {
			eventTimes = append(eventTimes, time.Now().Add(maxSleepDuration)) // It is sleeping between two calls.
		}
	}
	for _, eventTime := range eventTimes {
		if eventTime.After(time.Now()) && eventTime.Before(deadline) {
			deadline = eventTime
		}
	}
	return deadline
}
