package cmd

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuclaim/gpuclaim/infra"
	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/clierror"
	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/workload"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	provisioner "github.com/gpuclaim/gpuclaim/internal/controllers/provisioning"
)

// ParsedManifests holds the objects of a manifest file, as the API server would store them.
type ParsedManifests struct {
	classes   []*v1alpha1.GPUNodeClass
	pools     []*karpenter.NodePool
	claims    []*karpenter.NodeClaim
	workloads []*parsedWorkload
	// podDependencies has the objects for which isPodDependency is true.
	podDependencies provisioner.PreviewInput
	rejected        []*PlanItem
	skippedKinds    sets.Set[string]
}

// parseManifests applies each class, pool, claim and workload in a server-side dry run. It skips other kinds.
func parseManifests(ctx context.Context, parser *workloadParser) (*ParsedManifests, error) {
	manifests := &ParsedManifests{skippedKinds: sets.New[string]()}
	// Pods' dependencies come last, because they are read only if a workload requests an accelerator.
	dependencies := slices.DeleteFunc(slices.Clone(parser.objects), func(o *unstructured.Unstructured) bool { return !isPodDependency(o) })
	for _, object := range append(slices.DeleteFunc(slices.Clone(parser.objects), isPodDependency), dependencies...) {
		item := &PlanItem{Kind: object.GetKind(), Name: cmp.Or(object.GetName(), object.GetGenerateName())}
		err := manifests.addObject(ctx, parser, object)
		if checkErr, ok := clierror.AsCheckFailed(err); ok {
			item.Reason, item.Message = checkErr.Reason, checkErr.Message
		} else if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsConflict(err) {
			item.Reason, item.Message = "Invalid", err.Error()
		} else if err != nil {
			return nil, fmt.Errorf("validating %s %s of %s: %w", item.Kind, item.Name, object.GetAPIVersion(), err)
		}
		if item.Reason != "" {
			manifests.rejected = append(manifests.rejected, item)
		}
	}
	if len(manifests.classes)+len(manifests.pools)+len(manifests.claims)+len(manifests.workloads)+len(manifests.rejected) == 0 {
		return nil, clierror.NewCheckFailed("NothingToPlan",
			"the file has no NodeClaim, NodePool or GPUNodeClass, and no Deployment, Job or other workload that requests an accelerator")
	}
	return manifests, nil
}

func (m *ParsedManifests) addObject(ctx context.Context, parser *workloadParser, object *unstructured.Unstructured) error {
	if workload.NewTyped(object) != nil {
		return m.addWorkload(ctx, parser, object)
	}
	if isPodDependency(object) && len(m.workloads) > 0 {
		return m.addPodDependency(ctx, parser, object)
	}
	kind, err := identifyKind(object)
	if err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	if kind == "" {
		m.skippedKinds.Insert(object.GetKind())
		return nil
	}
	applied, _, err := applyDryRun(ctx, parser.target, "", object)
	if err != nil {
		return err
	}
	switch kind {
	case kindNodeClass:
		_, err = decodeInto(applied, &m.classes)
	case kindNodePool:
		_, err = decodeInto(applied, &m.pools)
	default:
		var replaced *karpenter.NodeClaim
		replaced, err = decodeInto(applied, &m.claims)
		if replaced != nil && replaced.Identity() != m.claims[len(m.claims)-1].Identity() {
			m.claims[len(m.claims)-1] = replaced
			return apierrors.NewBadRequest("the file has an earlier NodeClaim of this name with another spec, and spec is immutable")
		}
	}
	return err
}

func (m *ParsedManifests) addWorkload(ctx context.Context, parser *workloadParser, object *unstructured.Unstructured) error {
	parsed, err := parser.parseWorkload(ctx, object)
	if err != nil {
		return err
	}
	if parsed == nil {
		m.skippedKinds.Insert(object.GetKind() + " without an accelerator")
		return nil
	}
	m.workloads = slices.DeleteFunc(m.workloads, func(earlier *parsedWorkload) bool {
		return earlier.Kind == parsed.Kind && earlier.Namespace == parsed.Namespace && earlier.Name == parsed.Name
	})
	m.workloads = append(m.workloads, parsed)
	return nil
}

// decodeInto appends object to destination. As in kubectl apply, it replaces an earlier object of that name, which it returns.
func decodeInto[T any, P kubeclient.Object[T]](object *unstructured.Unstructured, destination *[]*T) (replaced *T, err error) {
	encoded, err := object.MarshalJSON()
	if err != nil {
		return nil, err
	}
	typed := new(T)
	if err := json.Unmarshal(encoded, typed); err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(*destination, func(other *T) bool { return P(other).GetObjectMeta().Name == object.GetName() }); i >= 0 {
		replaced = (*destination)[i]
		*destination = slices.Delete(*destination, i, i+1)
	}
	*destination = append(*destination, typed)
	return replaced, nil
}

// maxFileSize is enough for thousands of claims.
const maxFileSize = 8 << 20

// readManifestFile decodes the objects of a YAML or JSON file. The path "-" reads stdin.
func readManifestFile(path string, stdin io.Reader) ([]*unstructured.Unstructured, error) {
	reader := stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }() // Closing a read-only file cannot lose data.
		reader = file
	}
	content, err := io.ReadAll(io.LimitReader(reader, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(content) > maxFileSize {
		return nil, fmt.Errorf("file %q exceeds the size limit of %d MiB", path, maxFileSize>>20)
	}
	objects, err := infra.DecodeManifest(content)
	if err != nil {
		return nil, fmt.Errorf("parsing file %q: %w", path, err)
	}
	return objects, nil
}
