package fixtureclient

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"path"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
)

// Cluster is an in-memory API server with a real client. It opens no socket and starts no goroutine,
// so it works inside a synctest bubble.
type Cluster struct {
	Client *kubeclient.Client
	// Server may be used directly only while no request is in flight.
	Server *apiserver.Server
	// Intercept, if set, is called before each request is served. If it returns an error, that is the response.
	// It may use Client, to make a concurrent write; those requests are intercepted too.
	Intercept func(method string, address apiserver.Address) *apierrors.StatusError
	// ReplaceResponse, if set, is called after each request is served. If it returns an error, that is the response.
	ReplaceResponse func(method string, address apiserver.Address) *apierrors.StatusError

	mutex  sync.Mutex
	writes []string
}

// NewCluster returns a Cluster with no objects.
func NewCluster(t testing.TB) *Cluster {
	t.Helper()
	cluster := &Cluster{Server: &apiserver.Server{}}
	client, err := kubeclient.New(&rest.Config{Host: "http://apiserver.invalid", Transport: cluster})
	require.NoError(t, err)
	cluster.Client = client
	return cluster
}

// RoundTrip serves one request of Client.
func (c *Cluster) RoundTrip(request *http.Request) (*http.Response, error) {
	var body []byte
	if request.Body != nil {
		defer func() { _ = request.Body.Close() }()
		var err error
		if body, err = io.ReadAll(request.Body); err != nil {
			return nil, err
		}
	}
	if err := request.Context().Err(); err != nil {
		return nil, err
	}
	response := c.serveRequest(apiserver.Request{Method: request.Method, Target: request.URL.RequestURI(), Body: body})
	return &http.Response{
		StatusCode: response.Code,
		Header:     http.Header{"Content-Type": {"application/json"}},
		Body:       io.NopCloser(bytes.NewReader(response.Body)),
		Request:    request,
	}, nil
}

func (c *Cluster) serveRequest(request apiserver.Request) apiserver.Response {
	address := apiserver.ParseAddress(request.Target)
	if c.Intercept != nil {
		if err := c.Intercept(request.Method, address); err != nil {
			return apiserver.NewErrorResponse(err)
		}
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if request.Method != http.MethodGet {
		c.writes = append(c.writes, request.Method+" "+path.Join(address.Resource, address.Name, address.Subresource))
	}
	response := c.Server.Do(request)
	if c.ReplaceResponse != nil {
		if err := c.ReplaceResponse(request.Method, address); err != nil {
			return apiserver.NewErrorResponse(err)
		}
	}
	return response
}

// ServeDirectly serves a request that is neither intercepted nor recorded. Unlike Server.Do, it is safe for concurrent use.
func (c *Cluster) ServeDirectly(request apiserver.Request) apiserver.Response {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.Server.Do(request)
}

// TakeWrites returns the write requests that reached Server since the last call, such as
// "POST nodes" or "PATCH nodeclaims/gpu-1/status".
func (c *Cluster) TakeWrites() []string {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	writes := c.writes
	c.writes = nil
	return writes
}

// FailRequests sets Intercept to return an internal error for each request with that method and resource.
func (c *Cluster) FailRequests(method, resource string) {
	c.Intercept = func(actualMethod string, address apiserver.Address) *apierrors.StatusError {
		if actualMethod == method && address.Resource == resource {
			return apierrors.NewInternalError(errors.New("injected failure"))
		}
		return nil
	}
}

// Create stores object with its status, replaces it with the stored version, and returns it.
func Create[T any, P kubeclient.Object[T]](t testing.TB, resource kubeclient.Resource[T, P], object *T) *T {
	t.Helper()
	desired := *object
	require.NoError(t, resource.Create(t.Context(), object))
	require.NoError(t, resource.UpdateStatus(t.Context(), object, func(next *T) {
		metadata := *P(next).GetObjectMeta()
		*next = desired
		*P(next).GetObjectMeta() = metadata
	}))
	return object
}

// Get returns the stored object, or nil if there is none with that name.
func Get[T any, P kubeclient.Object[T]](t testing.TB, resource kubeclient.Resource[T, P], name string) *T {
	t.Helper()
	object, err := resource.Get(t.Context(), name)
	require.NoError(t, err)
	return object
}
