package gangs

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// Cluster supplies the objects that gangs depend on. The text of its errors is shown to users.
type Cluster interface {
	// ListObjects returns objects by name: those of names, or all if there are none. The map is nil if the cluster does
	// not serve the kind. Equal queries are repeated, so the result should be cached.
	ListObjects(kind *Kind, namespace string, names ...string) (map[string]jsontext.Value, error)
	// ListPods returns the pods that match labelSelector and keep. It may omit failed ones.
	ListPods(namespace, labelSelector string, keep func(*corev1.Pod) bool) ([]*corev1.Pod, error)
}

// Kind is an API resource. Its versions are tried in order, and have the same form in the fields that are read.
type Kind struct {
	Group    string
	Versions []string
	Plural   string
}

var (
	jobKind           = &Kind{"batch", []string{"v1"}, "jobs"}
	nodeKind          = &Kind{"", []string{"v1"}, "nodes"}
	podTemplateKind   = &Kind{"", []string{"v1"}, "podtemplates"}
	limitRangeKind    = &Kind{"", []string{"v1"}, "limitranges"}
	priorityClassKind = &Kind{"scheduling.k8s.io", []string{"v1"}, "priorityclasses"}
	runtimeClassKind  = &Kind{"node.k8s.io", []string{"v1"}, "runtimeclasses"}
)

// NewCallError returns the error of a gang that depends on a failed read. Such a gang keeps its claims, and gets no more.
func NewCallError(err error) error {
	return reconcile.NewPendingError(0, wellknown.ReasonCallFailed, "%v", err)
}

func isCallFailed(err error) bool {
	conditionErr := reconcile.AsConditionError(err)
	return conditionErr != nil && conditionErr.Reason == wellknown.ReasonCallFailed
}

func (f *finder) listObjects(kind *Kind, namespace string, names ...string) (map[string]jsontext.Value, error) {
	objects, err := f.cluster.ListObjects(kind, namespace, names...)
	if err != nil {
		return nil, NewCallError(err)
	}
	return objects, nil
}

// listDecoded returns objects of a built-in kind, sorted by name.
func (f *finder) listDecoded[T any](kind *Kind, namespace string, names ...string) ([]*T, error) {
	objects, err := f.listObjects(kind, namespace, names...)
	var decoded []*T
	for _, name := range slices.Sorted(maps.Keys(objects)) {
		object, err := decodeJSON[T](objects[name])
		if err != nil {
			return nil, NewCallError(fmt.Errorf("decoding %s %q: %w", kind.Plural, name, err))
		}
		decoded = append(decoded, object)
	}
	return decoded, err
}

// decodeJSON names only the path of an invalid field, because its value may be a pod's content.
func decodeJSON[T any](object jsontext.Value) (*T, error) {
	decoded := new(T)
	err := json.Unmarshal(object, decoded)
	if semanticErr, isSemantic := errors.AsType[*json.SemanticError](err); isSemantic {
		return nil, fmt.Errorf("the field %.200q has an invalid type or value", semanticErr.JSONPointer)
	}
	return decoded, err
}
