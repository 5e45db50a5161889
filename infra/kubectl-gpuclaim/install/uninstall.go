package install

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/gpuclaim/gpuclaim/infra"
	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/clierror"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/handlers/operator"
)

// Uninstall removes the admission policy, deletes every managed pool, claim and class, terminates or releases
// the owned instances, and then deletes the other manifests. It can be run again after an interruption.
func (in *Installer) Uninstall(ctx context.Context, dependencies *operator.Dependencies, confirmed *Inventory) (*Result, error) {
	if confirmed.snapshot == nil && !confirmed.IsEmpty() {
		return nil, fmt.Errorf("a CRD is missing, but resources remain (%s); run kubectl gpuclaim install, and then uninstall again", confirmed)
	}
	dependencies = newUninstallDependencies(dependencies)
	if confirmed.snapshot != nil {
		err := in.WaitUntil(ctx, in.Timeout, in.Progress, func() (string, error) { return in.tearDownResources(ctx, dependencies, confirmed) })
		if clierror.IsTimeout(err) {
			return nil, fmt.Errorf("%w; run uninstall again to continue", err)
		} else if err != nil {
			return nil, err
		}
	} else if err := in.removePolicy(ctx); err != nil {
		return nil, err
	}
	if err := dependencies.AWS.DeleteLaunchTemplates(ctx, dependencies.Cluster.Tags()); err != nil {
		return nil, err
	}

	objects, err := infra.LoadClusterObjects()
	if err = errors.Join(err, in.removeWebhook(ctx), in.deleteObject(ctx, newClassBackup())); err != nil {
		return nil, err
	}
	for _, object := range slices.Backward(objects) {
		if err := in.deleteObject(ctx, object); err != nil {
			return nil, err
		}
	}
	return &in.result, in.addRemainingResourceNotes(ctx, dependencies, confirmed)
}

// newUninstallDependencies returns dependencies that share the clients of base and have the settings of an uninstall.
func newUninstallDependencies(base *operator.Dependencies) *operator.Dependencies {
	settings := base.Settings
	// The user has confirmed the terminations that these two settings delay or prevent.
	settings.OrphanGrace = 0
	settings.SweepDryRun = false
	// An EC2NodeClass claim without gpuclaim's finalizer is not deleted, so it must not block the deletion of its class.
	settings.ServeEC2NodeClassClaims = false
	return operator.NewDependencies(settings, base.Cluster, base.Kube, base.AWS, base.Clock, base.Log)
}

func (in *Installer) addRemainingResourceNotes(ctx context.Context, dependencies *operator.Dependencies, confirmed *Inventory) error {
	in.addNotef("Uninstalled. The NodeClaim, NodePool and ProvisioningRequest CRDs are kept, because other controllers may use them.")
	for _, instance := range confirmed.previousClusterInstances {
		in.addNotef("Instance %s belongs to an earlier cluster of the same name, and keeps running.", instance.ID)
	}
	if in.Stack != nil {
		in.addNotef("Now delete the stack: %s", in.FormatAWSCommand("cloudformation delete-stack --stack-name %s", in.Stack.Name))
	}
	if in.Stack.IsDeployed() && in.Stack.Parameters["NodeRoleArn"] == "" {
		in.addNodeIdentityNotes(in.Stack.Outputs["NodeRoleArn"], in.Stack.Outputs["NodeInstanceProfile"])
	}
	linkable, err := dependencies.AWS.ListInstancesByTag(ctx, cloudprovider.TagLinkable, dependencies.Cluster.Cluster)
	for _, instance := range linkable {
		if !instance.IsTerminatingOrTerminated() {
			in.addNotef("Instance %s was released or never linked, and keeps running.", instance.ID)
		}
	}
	return err
}

// addNodeIdentityNotes prints the cleanup commands now, because the names are stack outputs and are lost with the stack.
func (in *Installer) addNodeIdentityNotes(roleARN, profile string) {
	role := path.Base(roleARN)
	listPolicies := in.FormatAWSCommand("iam list-attached-role-policies --role-name %s --query %s --output text",
		role, "AttachedPolicies[].PolicyArn")
	detachPolicy := in.FormatAWSCommand(`iam detach-role-policy --role-name %s --policy-arn "$policy"`, role)
	in.addNotef("Deleting the stack retains the node role, instance profile and access entry. When no instance uses them, run:")
	for _, command := range []string{
		in.FormatAWSCommand("eks delete-access-entry --cluster-name %s --principal-arn %s", in.ClusterName, roleARN),
		in.FormatAWSCommand("iam remove-role-from-instance-profile --instance-profile-name %s --role-name %s", profile, role),
		in.FormatAWSCommand("iam delete-instance-profile --instance-profile-name %s", profile),
		fmt.Sprintf("for policy in $(%s); do %s; done", listPolicies, detachPolicy),
		in.FormatAWSCommand("iam delete-role-policy --role-name %s --policy-name ipv6", role),
		in.FormatAWSCommand("iam delete-role --role-name %s", role),
	} {
		in.addNotef("  %s", command)
	}
}
