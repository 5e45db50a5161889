package provisioning

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"path"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/provisioning/gangs"
)

// gangCluster implements gangs.Cluster for one call of readGangs.
type gangCluster struct {
	*Controller
	ctx     context.Context
	objects parallel.Cache[map[string]jsontext.Value]
}

// ListObjects keeps objects undecoded, so that a malformed one affects only its own gang.
func (c *gangCluster) ListObjects(kind *gangs.Kind, namespace string, names ...string) (map[string]jsontext.Value, error) {
	resource := path.Join(kind.Group, kind.Plural)
	return c.objects.Get(fmt.Sprintf("%s %s %q", resource, namespace, names), func() (map[string]jsontext.Value, error) {
		for _, version := range kind.Versions {
			reader := kubeclient.NewReader[jsontext.Value](c.Kube, path.Join(kind.Group, version), kind.Plural)
			if objects, err := listByName(c.ctx, reader.WithNamespace(namespace), names); !kubeclient.IsKindNotFound(err) {
				return objects, c.reportFailedList(resource, err)
			}
		}
		return nil, nil
	})
}

func listByName(ctx context.Context, reader kubeclient.Reader[jsontext.Value], names []string) (map[string]jsontext.Value, error) {
	var options kubeclient.ListOptions
	if len(names) == 1 {
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", names[0]).String()
	}
	objects, selected := map[string]jsontext.Value{}, sets.New(names...)
	err := reader.ForEach(ctx, options, func(object *jsontext.Value) {
		var named struct {
			Metadata struct {
				Name string `json:"name"`
			} `json:"metadata"`
		}
		if json.Unmarshal(*object, &named) == nil && (len(names) == 0 || selected.Has(named.Metadata.Name)) {
			objects[named.Metadata.Name] = *object
		}
	})
	return objects, err
}

// ListPods includes succeeded pods, unlike listPods.
func (c *gangCluster) ListPods(namespace, labelSelector string, keep func(*corev1.Pod) bool) ([]*corev1.Pod, error) {
	options := kubeclient.ListOptions{LabelSelector: labelSelector, FieldSelector: "status.phase!=Failed"}
	pods, err := collectPods(c.ctx, kubeclient.NewReader[corev1.Pod](c.Kube, "v1", "pods").WithNamespace(namespace), options, keep)
	return pods, c.reportFailedList("pods", err)
}

// reportFailedList logs an error, and returns one for Events and conditions. That omits a network error's text, which
// has ports that differ on each call.
func (c *Controller) reportFailedList(resource string, err error) error {
	if err == nil {
		return nil
	}
	c.Events.Log.Warn("a read for gangs failed", "resource", resource, "error", err)
	if statusErr, isStatus := errors.AsType[*apierrors.StatusError](err); isStatus {
		return fmt.Errorf("listing %s failed with status %d: %w", resource, statusErr.ErrStatus.Code, statusErr)
	}
	return fmt.Errorf("listing %s failed: no valid response from the API server", resource)
}
