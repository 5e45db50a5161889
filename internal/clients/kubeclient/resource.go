package kubeclient

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
)

const pageSize = 500

// Reader reads one kind, into any type.
type Reader[T any] struct{ endpoint }

// NewReader returns a reader for a kind that Client has no field for.
func NewReader[T any](client *Client, apiVersion, plural string) Reader[T] {
	return Reader[T]{endpoint{client: client.Pods.client, apiVersion: apiVersion, kind: plural, plural: plural}}
}

// WithNamespace returns a reader that is restricted to one namespace.
func (r Reader[T]) WithNamespace(namespace string) Reader[T] {
	r.namespace = namespace
	return r
}

// Resource reads and writes one kind.
type Resource[T any, P Object[T]] struct{ Reader[T] }

// NewResource returns a client for a kind that Client has no field for.
func NewResource[T any, P Object[T]](client *Client, apiVersion, kind, plural string) Resource[T, P] {
	reader := NewReader[T](client, apiVersion, plural)
	reader.kind = kind
	return Resource[T, P]{reader}
}

// Object is a pointer to one of the object types in internal/apis.
type Object[T any] interface {
	core.DeepCopier[T]
	GetObjectMeta() *core.Object
}

// WithNamespace returns a client that is restricted to one namespace.
func (r Resource[T, P]) WithNamespace(namespace string) Resource[T, P] {
	r.namespace = namespace
	return r
}

// Get returns the object, or nil if the API server reports that no object has that name.
func (r Reader[T]) Get(ctx context.Context, name string) (*T, error) {
	found := new(T)
	err := sendRequest(ctx, r.newRequest(http.MethodGet).Name(name), found)
	if isObjectNotFound(err, name) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s %s: %w", r.kind, name, err)
	}
	return found, nil
}

// GetOrNew returns the object, or an empty one of that name, which Update will create.
func (r Resource[T, P]) GetOrNew(ctx context.Context, name string) (*T, error) {
	found, err := r.Get(ctx, name)
	if found == nil && err == nil {
		found = new(T)
		P(found).GetObjectMeta().Name = name
	}
	return found, err
}

// ListOptions filters a list.
type ListOptions struct {
	LabelSelector, FieldSelector string
	// Cached lets the API server respond from its watch cache, which may be stale. Never use it to decide a deletion.
	Cached bool
}

// List returns all matching objects or an error, never a partial list.
func (r Reader[T]) List(ctx context.Context, options ListOptions) ([]*T, error) {
	var all []*T
	if err := r.ForEach(ctx, options, func(item *T) { all = append(all, item) }); err != nil {
		return nil, err
	}
	return all, nil
}

// ForEach calls visit for each matching object. It reads one page at a time, which bounds memory use.
func (r Reader[T]) ForEach(ctx context.Context, options ListOptions, visit func(*T)) error {
	continueToken := ""
	for {
		request := r.newRequest(http.MethodGet)
		setOptionalParam(request, "labelSelector", options.LabelSelector)
		setOptionalParam(request, "fieldSelector", options.FieldSelector)
		setOptionalParam(request, "continue", continueToken)
		if options.Cached {
			request.Param("resourceVersion", "0")
		} else {
			request.Param("limit", strconv.Itoa(pageSize))
		}
		var page struct {
			Metadata struct {
				Continue string `json:"continue"`
			} `json:"metadata"`
			Items []*T `json:"items"`
		}
		if err := sendRequest(ctx, request, &page); err != nil {
			return fmt.Errorf("listing %s: %w", r.plural, err)
		}
		for _, item := range page.Items {
			visit(item)
		}
		continueToken = page.Metadata.Continue
		if continueToken == "" {
			return nil
		}
	}
}

func setOptionalParam(request *rest.Request, name, value string) {
	if value != "" {
		request.Param(name, value)
	}
}

func sendRequest[T any](ctx context.Context, request *rest.Request, response *T) error {
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return err
	}
	body, _ := result.Raw() // Raw returns the error that was checked above.
	return json.Unmarshal(body, response, jsontext.AllowDuplicateNames(true))
}

// isObjectNotFound distinguishes a missing object from a missing kind. A missing CRD also returns 404, and must not be
// treated as a deleted claim.
func isObjectNotFound(err error, name string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) &&
		status.ErrStatus.Details != nil && status.ErrStatus.Details.Name == name
}

// IsKindNotFound reports whether a list failed because the cluster has no such kind.
func IsKindNotFound(err error) bool { return apierrors.IsNotFound(err) }
