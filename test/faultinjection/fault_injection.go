package faultinjection

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
)

// fault is the failure that is injected into a call. Its value appears in traces and counter names.
type fault string

const (
	noFault      fault = ""
	killBefore   fault = "killed before the call"
	killAfter    fault = "killed after the call"
	killDuring   fault = "killed, and the call is applied later"
	dropRequest  fault = "times out before it is applied"
	dropResponse fault = "times out after it is applied"
	delayRequest fault = "times out, and is applied later"
	serverError  fault = "server error"
	throttle     fault = "throttled"
)

func listAllFaults() []fault {
	return []fault{killBefore, killAfter, killDuring, dropRequest, dropResponse, delayRequest, serverError, throttle}
}

func newTimeoutError() error {
	return &net.OpError{Op: "read", Net: "tcp", Err: os.ErrDeadlineExceeded}
}

// serveCall replies to chosen. Identical pending calls get the same fault, which keeps the run deterministic.
func (sim *simulation) serveCall(chosen *call, injectedFault fault) {
	sim.interceptor.incrementServedCount()
	if sim.interceptor.servedCount > maxCallCount {
		sim.recordViolation("the run exceeded maxCallCount=%d, which indicates a reconcile loop", maxCallCount)
	}
	calls := sim.interceptor.takeCalls(func(c *call) bool { return c.compare(chosen) == 0 })
	replies := make([]reply, len(calls))
	for i, c := range calls {
		replies[i] = sim.handleCall(c, injectedFault)
	}
	if injectedFault != noFault {
		sim.counters[chosen.serviceName()+": "+string(injectedFault)]++
		if chosen.address.Query.Has("continue") {
			sim.counters["Kubernetes: faults in a continued list"]++
		}
	}
	if injectedFault == killBefore || injectedFault == killAfter || injectedFault == killDuring {
		sim.killInvocation(chosen.caller)
	}
	for i, c := range calls {
		c.reply <- replies[i]
	}
	sim.reapInvocations()
}

func (c *call) serviceName() string {
	if c.action != "" {
		return "AWS"
	}
	return "Kubernetes"
}

func (sim *simulation) handleCall(c *call, injectedFault fault) reply {
	sim.counters["calls"]++
	if injectedFault != noFault {
		sim.tracef("#%d %s: %s", c.caller.id, c.formatName(), strings.ToUpper(string(injectedFault)))
		sim.observeFailure(c)
	}
	switch injectedFault {
	case noFault:
		result := sim.applyCall(c)
		sim.observeResponse(c)
		return result
	case serverError, throttle:
		return sim.rejectCall(c, injectedFault)
	case killAfter, dropResponse:
		sim.applyCall(c)
	case killDuring, delayRequest:
		sim.delayedCalls = append(sim.delayedCalls, c)
	}
	return reply{err: newTimeoutError()}
}

// formatName returns the call's name and the instance IDs in its parameters.
func (c *call) formatName() string {
	if ids := c.parseInstanceIDs(); len(ids) > 0 {
		return c.name + " " + strings.Join(ids, " ")
	}
	return c.name
}

func (c *call) parseInstanceIDs() []string {
	if c.action == "" || c.action == "CreateFleet" {
		return nil
	}
	var ids []string
	for pair := range bytes.SplitSeq(c.body, []byte("&")) {
		if _, value, _ := bytes.Cut(pair, []byte("=")); bytes.HasPrefix(value, []byte("i-")) {
			ids = append(ids, string(value))
		}
	}
	return ids
}

// applyDelayedCall applies a call whose caller has already timed out or been killed.
func (sim *simulation) applyDelayedCall(delayedCall *call) {
	sim.delayedCalls = slices.DeleteFunc(sim.delayedCalls, func(c *call) bool { return c == delayedCall })
	sim.tracef("a delayed call of #%d is applied", delayedCall.caller.id)
	sim.applyCall(delayedCall)
}

func (sim *simulation) applyCall(c *call) reply {
	sim.currentCall = c
	sim.observeCall(c)
	if c.action == "" {
		result := sim.kube.Do(apiserver.Request{User: functionUser, Method: c.request.Method, Target: c.request.URL.RequestURI(), Body: c.body})
		sim.tracef("#%d %s: %d", c.caller.id, c.name, result.Code)
		if result.Code == http.StatusConflict {
			sim.counters["write conflicts"]++
			c.caller.hasFailedCall = true
		}
		if result.Code == http.StatusTooManyRequests {
			sim.counters["evictions rejected by a budget"]++
		}
		return reply{response: newResponse(c.request, result.Code, result.Body)} //nolint:bodyclose // The handler closes the body.
	}
	if c.action == "CreateFleet" {
		sim.observeCreateFleet(c)
	}
	result := sim.callAWS(c)
	sim.tracef("#%d %s: %d", c.caller.id, c.formatName(), result.response.StatusCode)
	if !c.isRead() && c.action != "SendMessageBatch" && c.action != "PutEvents" {
		sim.observeInstances()
	}
	return result
}

// observeCreateFleet counts replayed client tokens. With contendForReservation, it adds a foreign instance to the
// Capacity Block after the functions have read its available count.
func (sim *simulation) observeCreateFleet(c *call) {
	form, _ := url.ParseQuery(string(c.body)) // The SDK encodes a valid form.
	if token := form.Get("ClientToken"); sim.seenTokens[token] {
		sim.counters["fleet requests replayed"]++
	} else {
		sim.seenTokens[token] = true
	}
	if sim.contendForReservation && form.Get("TargetCapacitySpecification.DefaultTargetCapacityType") == ec2.CapacityBlock {
		sim.contendForReservation = false
		sim.tracef("a foreign instance is launched in the Capacity Block")
		sim.seedInstance(ec2.Instance{Type: blockType, Market: ec2.CapacityBlock, ReservationID: sim.capacityBlockID})
	}
}

func (sim *simulation) callAWS(c *call) reply {
	request := c.request.WithContext(context.WithoutCancel(c.request.Context()))
	request.Body = io.NopCloser(bytes.NewReader(c.body))
	response, err := sim.gateway.Do(request) //nolint:bodyclose // The handler closes the body.
	return reply{response, err}
}

func (sim *simulation) rejectCall(c *call, injectedFault fault) reply {
	if c.action == "" {
		failure := apierrors.NewInternalError(errors.New("etcdserver: leader changed"))
		if injectedFault == throttle {
			failure = apierrors.NewTooManyRequests("too many requests", 0)
		}
		result := apiserver.NewErrorResponse(failure)
		return reply{response: newResponse(c.request, result.Code, result.Body)} //nolint:bodyclose // The handler closes the body.
	}
	sim.injectedAWSError = gateway.Errorf("InternalError", "An internal error has occurred.").WithStatus(http.StatusInternalServerError)
	if injectedFault == throttle {
		sim.injectedAWSError = gateway.Errorf("RequestLimitExceeded", "Request limit exceeded.").WithStatus(http.StatusServiceUnavailable)
	}
	defer func() { sim.injectedAWSError = nil }()
	return sim.callAWS(c)
}
