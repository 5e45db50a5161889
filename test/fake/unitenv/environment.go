// Package unitenv runs unit tests against an in-memory API server and a minimal EC2, on a fake clock.
package unitenv

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/events"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
	"github.com/gpuclaim/gpuclaim/internal/store"
	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
	"github.com/gpuclaim/gpuclaim/test/fake/fixtureclient"
)

// Environment holds the dependencies of one test.
type Environment struct {
	*fixtureclient.Cluster
	EC2           *EC2
	Events        *events.Recorder
	InstanceTypes *store.InstanceTypes
	Clock         clock.PassiveClock

	t   *testing.T
	log bytes.Buffer
}

// Run runs test in a synctest bubble, where time.Now is a fake clock.
func Run(t *testing.T, test func(t *testing.T, env *Environment)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		env := &Environment{Cluster: fixtureclient.NewCluster(t), EC2: &EC2{}, Clock: clock.RealClock{}, t: t}
		env.Events = &events.Recorder{Cluster: ClusterName, Log: slog.New(slog.NewJSONHandler(&env.log, nil))}
		env.InstanceTypes = &store.InstanceTypes{Kube: env.Client, EC2: env.EC2, Clock: env.Clock}
		test(t, env)
	})
}

// RunSubtest is Run in a subtest.
func RunSubtest(t *testing.T, name string, test func(t *testing.T, env *Environment)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { Run(t, test) })
}

// AdvanceClock moves the fake clock forward, and returns immediately.
func (e *Environment) AdvanceClock(duration time.Duration) { time.Sleep(duration) }

// ListEventReasons returns the reasons of the events recorded so far.
func (e *Environment) ListEventReasons() []string {
	var reasons []string
	for line := range bytes.Lines(e.log.Bytes()) {
		var record struct{ Msg string }
		require.NoError(e.t, json.Unmarshal(line, &record))
		reasons = append(reasons, record.Msg)
	}
	return reasons
}

// CreateClaim stores NewClaim(name) after applying changes to it.
func (e *Environment) CreateClaim(name string, changes ...func(*karpenter.NodeClaim)) *karpenter.NodeClaim {
	claim := NewClaim(name)
	for _, change := range changes {
		change(claim)
	}
	return fixtureclient.Create(e.t, e.Client.NodeClaims, claim)
}

// RunBeforeFirst calls action once, before the first request with that method and resource is served.
func (e *Environment) RunBeforeFirst(method, resource string, action func()) {
	e.Intercept = func(actualMethod string, address apiserver.Address) *apierrors.StatusError {
		if actualMethod == method && address.Resource == resource {
			e.Intercept = nil
			action()
		}
		return nil
	}
}

// ConflictAfterFirst stores the first write with that method and resource, and then responds with a conflict. That is
// what a client sees when it resends a write whose first response was an error.
func (e *Environment) ConflictAfterFirst(method, resource string) {
	e.ReplaceResponse = func(actualMethod string, address apiserver.Address) *apierrors.StatusError {
		if actualMethod != method || address.Resource != resource {
			return nil
		}
		e.ReplaceResponse = nil
		return apierrors.NewConflict(schema.GroupResource{Resource: resource}, address.Name, errors.New("the object has been modified"))
	}
}

// RemoveKind makes requests for resource fail as they do when its CRD is not installed.
func (e *Environment) RemoveKind(resource string) {
	e.Intercept = func(_ string, address apiserver.Address) *apierrors.StatusError {
		if address.Resource != resource {
			return nil
		}
		return apiserver.NewKindNotFound()
	}
}

// RequireReason returns the ConditionError in err, and fails the test unless it has the expected reason.
func RequireReason(t *testing.T, expected string, err error) *reconcile.ConditionError {
	t.Helper()
	conditionErr := reconcile.AsConditionError(err)
	require.NotNil(t, conditionErr, "expected reason %s, actual error: %v", expected, err)
	require.Equal(t, expected, conditionErr.Reason, conditionErr.Message)
	return conditionErr
}
