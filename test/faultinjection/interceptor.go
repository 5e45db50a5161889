package faultinjection

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/lambda"
)

var errKilled = errors.New("the invocation was killed")

// invocation is one run of a function.
type invocation struct {
	id       int
	function string
	deadline time.Time
	cancel   context.CancelFunc
	done     chan struct{}
	// startIndex is the length of the trace when it started.
	startIndex int
	startTime  time.Time
	// result is set before done is closed.
	result lambda.Invocation
	// Only the scheduler writes these fields, while all other goroutines are blocked.
	isKilled     atomic.Bool
	stalledUntil time.Time
	observedState
}

type invocationKey struct{}

// call is an HTTP request that is blocked in the interceptor.
type call struct {
	caller  *invocation
	request *http.Request
	body    []byte
	// action is set for an AWS call, and address for a Kubernetes call.
	action  string
	address apiserver.Address
	// name identifies the call, and is deterministic for a seed.
	name string
	// servedCountAtStart is the number of calls that had been served when this one was made.
	servedCountAtStart int
	reply              chan reply
	duplicateReads     []*call
}

type reply struct {
	response *http.Response
	err      error
}

func (c *call) isRead() bool {
	return c.request.Method == http.MethodGet || strings.HasPrefix(c.action, "Describe") || strings.HasPrefix(c.action, "Get")
}

// compare orders calls by caller and content, because goroutines reach the interceptor in nondeterministic order.
func (c *call) compare(other *call) int {
	return cmp.Or(cmp.Compare(c.caller.id, other.caller.id), cmp.Compare(c.servedCountAtStart, other.servedCountAtStart), cmp.Compare(c.name, other.name), bytes.Compare(c.body, other.body))
}

// interceptor is the functions' HTTP client for AWS, and their transport to the API server.
type interceptor struct {
	mu           sync.Mutex
	pendingCalls []*call
	servedCount  int
}

// Do intercepts an AWS call.
func (transport *interceptor) Do(request *http.Request) (*http.Response, error) {
	c, err := newCall(request)
	if err != nil {
		return nil, err
	}
	c.action = parseAWSAction(request, c.body)
	c.name = c.action
	if c.action == "PutEvents" && c.caller.function != environment.ForwardFunction {
		return newResponse(request, http.StatusOK, []byte("{}")), nil // Nothing depends on lifecycle events.
	}
	return transport.waitForReply(c)
}

// RoundTrip intercepts an API server call.
func (transport *interceptor) RoundTrip(request *http.Request) (*http.Response, error) {
	c, err := newCall(request)
	if err != nil {
		return nil, err
	}
	c.address = apiserver.ParseAddress(request.URL.RequestURI())
	if c.address.Resource == "events" {
		return newResponse(request, http.StatusCreated, []byte("{}")), nil // Nothing depends on Kubernetes Events.
	}
	c.name = strings.TrimRight(request.Method+" "+c.address.Resource+"/"+c.address.Name+"/"+c.address.Subresource, "/")
	if c.address.Resource == "podgroups" { // Several groups have this resource.
		c.name += " " + c.address.Group + "/" + c.address.Version
	}
	for _, key := range []string{"labelSelector", "fieldSelector", "resourceVersion", "continue"} {
		if c.address.Query.Has(key) {
			c.name += " " + key + "=" + c.address.Query.Get(key)
		}
	}
	return transport.waitForReply(c)
}

func newCall(request *http.Request) (c *call, err error) {
	c = &call{caller: request.Context().Value(invocationKey{}).(*invocation), request: request, reply: make(chan reply, 1)}
	if request.Body != nil {
		c.body, err = io.ReadAll(request.Body)
	}
	return c, err
}

func parseAWSAction(request *http.Request, body []byte) string {
	if _, action, ok := strings.Cut(request.Header.Get("X-Amz-Target"), "."); ok {
		return action
	}
	if _, rest, ok := bytes.Cut(body, []byte("Action=")); ok {
		action, _, _ := bytes.Cut(rest, []byte("&"))
		return string(action)
	}
	return "DescribeCluster"
}

// waitForReply blocks until the scheduler replies. It ignores the request's context, as a frozen process and an
// in-flight request do.
func (transport *interceptor) waitForReply(c *call) (*http.Response, error) {
	if c.caller.isKilled.Load() {
		return nil, errors.Join(errKilled, context.Canceled)
	}
	transport.mu.Lock()
	c.servedCountAtStart = transport.servedCount
	// Concurrent identical reads cannot be ordered deterministically, so they share one response.
	if i := slices.IndexFunc(transport.pendingCalls, func(other *call) bool { return c.isRead() && c.compare(other) == 0 }); i >= 0 {
		transport.pendingCalls[i].duplicateReads = append(transport.pendingCalls[i].duplicateReads, c)
	} else {
		transport.pendingCalls = append(transport.pendingCalls, c)
	}
	transport.mu.Unlock()
	result := <-c.reply
	for _, duplicate := range c.duplicateReads {
		duplicate.reply <- result.clone()
	}
	return result.response, result.err
}

func (r reply) clone() reply {
	if r.response == nil {
		return r
	}
	body, _ := io.ReadAll(r.response.Body) // An in-memory read cannot fail.
	cloned := *r.response
	r.response.Body = io.NopCloser(bytes.NewReader(body))
	cloned.Body = io.NopCloser(bytes.NewReader(body))
	return reply{response: &cloned}
}

func (transport *interceptor) incrementServedCount() {
	transport.mu.Lock()
	defer transport.mu.Unlock()
	transport.servedCount++
}

// listPendingCalls returns a copy of pendingCalls.
func (transport *interceptor) listPendingCalls() []*call {
	transport.mu.Lock()
	defer transport.mu.Unlock()
	return slices.Clone(transport.pendingCalls)
}

// takeCalls removes and returns the pending calls that match.
func (transport *interceptor) takeCalls(matches func(*call) bool) []*call {
	var taken []*call
	transport.mu.Lock()
	defer transport.mu.Unlock()
	transport.pendingCalls = slices.DeleteFunc(transport.pendingCalls, func(c *call) bool {
		if matches(c) {
			taken = append(taken, c)
		}
		return matches(c)
	})
	return taken
}

func newResponse(request *http.Request, code int, body []byte) *http.Response {
	return &http.Response{
		StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}},
		Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)), Request: request,
	}
}
