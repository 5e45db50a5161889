package faultinjection

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

// This file has the user's operations on claims, classes and instances.

const (
	claimsPath         = "/apis/karpenter.sh/v1/nodeclaims"
	deletionPolicyKey  = "gpuclaim.dev/deletion-policy"
	linkedKey          = "karpenter.sh/linked"
	gangKey            = "gpuclaim.dev/gang"
	classKey           = "gpuclaim.dev/gpunodeclass"
	blockInstanceCount = 3
)

func (sim *simulation) recordUserAction(description, format string, args ...any) {
	sim.counters["user: "+description]++
	sim.tracef("USER: %s %s", description, fmt.Sprintf(format, args...))
}

// createClass creates the default class and runs until it is Ready. withBlock adds a Capacity Block, and a positive
// limit sets spec.limits.instances.
func (sim *simulation) createClass(withBlock bool, limit int) {
	terms := "null"
	if withBlock {
		sim.capacityBlockID = sim.ec2.AddReservation(ec2.Reservation{Type: blockType, Zone: ec2.ZoneA, Count: blockInstanceCount, Block: true, End: time.Now().Add(72 * time.Hour)})
		terms = fmt.Sprintf(`[{"id":%q}]`, sim.capacityBlockID)
	}
	sim.instanceLimit = limit
	limits := "null"
	if limit > 0 {
		limits = fmt.Sprintf(`{"instances":%d}`, limit)
	}
	sim.mustSendRequest(adminUser, http.MethodPost, "/apis/gpuclaim.dev/v1alpha1/gpunodeclasses",
		fmt.Appendf(nil, `{"metadata":{"name":"default"},"spec":{"capacityReservationSelectorTerms":%s,"limits":%s}}`, terms, limits))
	sim.runUntilIdle()
	class := sim.kube.Get("gpunodeclasses", "default")
	require.Equal(sim.t, "True", class.GetCondition("Ready").GetString("status"), "%s", class.JSON())
}

func (sim *simulation) seedInstance(instance ec2.Instance) ec2.Instance {
	seeded, err := sim.ec2.SeedInstance(instance)
	require.NoError(sim.t, err)
	return seeded
}

// seedLinkableInstance adds an instance that claims may link.
func (sim *simulation) seedLinkableInstance(state string) ec2.Instance {
	return sim.seedInstance(ec2.Instance{State: state, LaunchTime: time.Now().Add(-time.Hour), Tags: ec2.Tags{environment.TagLinkable: environment.ClusterName}})
}

// newForeignTags returns tag sets that resemble the cluster's, but do not make an instance owned.
func (sim *simulation) newForeignTags() []ec2.Tags {
	return []ec2.Tags{
		{environment.TagCluster: environment.ClusterName, environment.TagClusterID: "1", environment.TagClaim: "old", environment.TagClaimUID: "old"},
		{environment.TagCluster: "other", environment.TagClusterID: sim.cluster.ID, environment.TagClaim: "claim-1"},
		{"karpenter.sh/nodepool": "default", "kubernetes.io/cluster/local": "owned", "karpenter.sh/nodeclaim": "claim-1"},
		{"aws:autoscaling:groupName": "workers", "kubernetes.io/cluster/local": "owned"},
	}
}

func withCapacityBlock() environment.ClaimOption {
	return func(claim *environment.ClaimManifest) {
		environment.WithInstanceTypes(blockType)(claim)
		environment.WithCapacityTypes("reserved")(claim)
	}
}

func (sim *simulation) createClaim(name string, options ...environment.ClaimOption) {
	manifest := environment.NewClaim(name, options...)
	sim.recordUserAction("create", "%s %v %v", name, manifest.Annotations, manifest.Spec.Requirements)
	sim.submitClaim(manifest)
}

func (sim *simulation) submitClaim(manifest *environment.ClaimManifest) {
	sim.mustSendRequest(adminUser, http.MethodPost, claimsPath, sim.encodeJSON(manifest))
	sim.getClaimHistory(manifest.Name).manifest = manifest
}

func (sim *simulation) deleteClaim(name string) {
	sim.recordUserAction("delete", "%s", name)
	sim.mustSendRequest(adminUser, http.MethodDelete, claimsPath+"/"+name, nil)
}

func (sim *simulation) forceDeleteClaim(name string) {
	sim.recordUserAction("force-delete", "%s", name)
	removeFinalizers := []byte(`{"metadata":{"finalizers":null}}`)
	sim.mustSendRequest(adminUser, http.MethodPatch, claimsPath+"/"+name, removeFinalizers)
	if sim.getClaimHistory(name) != nil {
		sim.mustSendRequest(adminUser, http.MethodDelete, claimsPath+"/"+name, nil)
	}
	if sim.getClaimHistory(name) != nil { // The webhook restores the finalizer of a claim that is not being deleted.
		sim.mustSendRequest(adminUser, http.MethodPatch, claimsPath+"/"+name, removeFinalizers)
	}
}

// replaceClaim simulates kubectl replace, which removes the labels, annotations and finalizer that the functions wrote.
func (sim *simulation) replaceClaim(claim *claimHistory) {
	sim.recordUserAction("replace", "%s", claim.name)
	manifest := *claim.manifest
	manifest.ResourceVersion = claim.object.ResourceVersion()
	sim.mustSendRequest(adminUser, http.MethodPut, claimsPath+"/"+claim.name, sim.encodeJSON(manifest))
}

func (sim *simulation) setRetainPolicy(claim *claimHistory) {
	sim.recordUserAction("retain", "%s", claim.name)
	manifest := *claim.manifest
	manifest.Annotations = maps.Clone(manifest.Annotations)
	environment.WithRetainPolicy()(&manifest)
	claim.manifest = &manifest
	sim.mustSendRequest(adminUser, http.MethodPatch, claimsPath+"/"+claim.name, fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"Retain"}}}`, deletionPolicyKey))
}

// restoreClaim recreates claim as a backup tool does: with its latest metadata, a new UID and no status.
func (sim *simulation) restoreClaim(claim *claimHistory) {
	sim.restoreBackup(claim, sim.exportClaim(claim))
}

// exportClaim returns the claim's latest metadata and spec, without the fields that a create request rejects.
func (sim *simulation) exportClaim(claim *claimHistory) *environment.ClaimManifest {
	var exported environment.ClaimManifest
	require.NoError(sim.t, json.Unmarshal(claim.object.JSON(), &exported))
	exported.ResourceVersion = ""
	exported.DeletionTimestamp = nil
	return &exported
}

func (sim *simulation) restoreBackup(claim *claimHistory, backup *environment.ClaimManifest) {
	sim.recordUserAction("restore", "%s with %d owner references", claim.name, len(backup.OwnerReferences))
	sim.mustSendRequest(adminUser, http.MethodPost, claimsPath, sim.encodeJSON(backup))
	restored := sim.getClaimHistory(claim.name)
	restored.manifest = claim.manifest
	restored.isDynamic = claim.isDynamic
	if claim.isMember {
		sim.observeRestoredMember(restored)
	}
}

// restoreClaimWithStatus calls restoreClaim, and also restores the status.
func (sim *simulation) restoreClaimWithStatus(claim *claimHistory) {
	sim.restoreClaim(claim)
	sim.restoreStatus(claim)
}

// restoreStatus copies the status of a deleted claim to the claim that has its name now.
func (sim *simulation) restoreStatus(claim *claimHistory) {
	if status := claim.object.GetField("status"); status != nil {
		sim.recordUserAction("restore a status", "of %s", claim.name)
		sim.getClaimHistory(claim.name).restoredInstanceID = parseInstanceID(claim.object.GetString("status", "providerID"))
		sim.mustSendRequest(adminUser, http.MethodPatch, claimsPath+"/"+claim.name+"/status", fmt.Appendf(nil, `{"status":%s}`, sim.encodeJSON(status)))
	}
}

// takeSnapshot records the current revision for rollBackToSnapshot.
func (sim *simulation) takeSnapshot() { sim.snapshotRevision = sim.kube.GetRevision() }

// rollBackToSnapshot reverts claims and the functions' records to the snapshot. Instances and Nodes are unchanged.
func (sim *simulation) rollBackToSnapshot() {
	sim.recordUserAction("roll back etcd", "to revision %d", sim.snapshotRevision)
	sim.kube.RollBack(sim.snapshotRevision, "nodeclaims", "gpulaunchrecords", "gpufleetrequests", "gpuinstancelocks")
}

// copyInstance launches an instance with the tags of another, as the console's "launch more like this" does.
func (sim *simulation) copyInstance(original ec2.Instance) {
	sim.copyInstanceToZone(original, ec2.ZoneA)
}

func (sim *simulation) copyInstanceToZone(original ec2.Instance, zone string) {
	tags := maps.Clone(original.Tags)
	maps.DeleteFunc(tags, func(key, _ string) bool { return strings.HasPrefix(key, "aws:") })
	duplicate := sim.seedInstance(ec2.Instance{Zone: zone, Tags: tags})
	sim.getInstanceHistory(duplicate.ID).taggedClaimUID = tags[environment.TagClaimUID]
	sim.recordUserAction("copy an instance", "%s to %s", original.ID, duplicate.ID)
}

// recreateClaim creates claim again from its manifest, as a GitOps tool does.
func (sim *simulation) recreateClaim(claim *claimHistory) {
	sim.recordUserAction("recreate", "%s", claim.name)
	sim.submitClaim(claim.manifest)
}
