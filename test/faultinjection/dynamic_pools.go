package faultinjection

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
)

// This file has the user's operations on NodePools without spec.replicas.

const (
	primaryPoolName   = "primary"
	secondaryPoolName = "secondary"
	planPath          = "/api/v1/namespaces/gpuclaim/configmaps/plan"
)

// dynamicPoolManifest holds the variable fields of a dynamic NodePool. A limit of 0 is omitted, and other zero values
// select the defaults of the CRD.
type dynamicPoolManifest struct {
	name                     string
	types                    []string
	allowsSpot               bool
	weight                   int
	nodeLimit, gpuLimit      int
	consolidateAfter, budget string
}

// applyDynamicPool creates or patches a pool.
func (sim *simulation) applyDynamicPool(manifest dynamicPoolManifest) {
	sim.recordUserAction("apply a dynamic pool", "%+v", manifest)
	sim.hasProvisionSchedule = true
	template := environment.NewClaim("", environment.WithInstanceTypes(manifest.types...))
	if manifest.allowsSpot {
		environment.WithCapacityTypes("spot", "on-demand")(template)
	}
	method, path, isPatch := http.MethodPatch, poolsPath+"/"+manifest.name, true
	if sim.kube.Get("nodepools", manifest.name) == nil {
		method, path, isPatch = http.MethodPost, poolsPath, false
	}
	limits := map[string]*string{}
	for name, limit := range map[string]int{"nodes": manifest.nodeLimit, gpuResource: manifest.gpuLimit} {
		if limit > 0 {
			limits[name] = new(strconv.Itoa(limit))
		} else if isPatch {
			limits[name] = nil
		}
	}
	sim.mustSendRequest(adminUser, method, path, fmt.Appendf(nil, `{"metadata":{"name":%q},"spec":{"weight":%d,"limits":%s,
		"disruption":{"consolidateAfter":%q,"budgets":[{"nodes":%q}]},"template":{"spec":%s}}}`,
		manifest.name, max(1, manifest.weight), sim.encodeJSON(limits),
		cmp.Or(manifest.consolidateAfter, "0s"), cmp.Or(manifest.budget, "10%"), sim.encodeJSON(template.Spec)))
}

func (sim *simulation) deleteDynamicPool(name string, policy metav1.DeletionPropagation) {
	sim.recordUserAction("delete a dynamic pool: "+string(policy), "%s", name)
	sim.mustSendRequest(adminUser, http.MethodDelete, poolsPath+"/"+name, sim.encodeJSON(metav1.DeleteOptions{PropagationPolicy: &policy}))
}

// findOwnerPool returns the existing pool that the claim's owner reference names, or nil.
func (sim *simulation) findOwnerPool(claim *claimHistory) *apiserver.Object {
	for _, owner := range claim.object.OwnerReferences() {
		if pool := sim.kube.Get("nodepools", owner.GetString("name")); pool.UID() == owner.GetString("uid") {
			return pool
		}
	}
	return nil
}

// startProvision starts one scheduled invocation of the provision function.
func (sim *simulation) startProvision() *invocation {
	return sim.startInvocation(sim.Lambda.GetFunction(environment.ProvisionFunction).NewAsyncDelivery([]byte("{}")), true)
}
