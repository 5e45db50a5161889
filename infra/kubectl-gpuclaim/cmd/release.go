package cmd

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/clierror"
	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/printer"
	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/v1alpha1"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/internal/ownership"
)

func (p *plugin) newReleaseCommand() *cobra.Command {
	linker := Linker{Progress: p.printProgress}
	command := &cobra.Command{
		Use:     "release CLAIM",
		Short:   "Delete a claim, and leave its instance, Node and pods running",
		Example: "  kubectl gpuclaim release trainer",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			name, err := parseClaimName(args[0])
			if err != nil {
				return err
			}
			linker.Target, linker.Dependencies, err = p.connectCluster(command.Context(), accessReadWriteWithStack)
			if err != nil {
				return err
			}
			return p.printResult(linker.ReleaseClaim(command.Context(), name))
		},
	}
	command.Flags().DurationVar(&linker.Timeout, "wait", 3*time.Minute, "Timeout for the release to complete; 0 skips the wait")
	return command
}

const reasonReleaseRefused = "ReleaseRefused"

// ReleaseResult identifies a released instance and its deleted claim.
type ReleaseResult struct {
	Claim    string `json:"claim"`
	Instance string `json:"instance"`
	// Pool is the claim's NodePool, if any. Unless it is dynamic, it will replace the claim.
	Pool          string `json:"pool,omitempty"`
	IsPoolDynamic bool   `json:"poolDynamic,omitempty"`
}

// ReleaseClaim deletes a claim and leaves its instance running.
func (l Linker) ReleaseClaim(ctx context.Context, name string) (*ReleaseResult, error) {
	var claim *karpenter.NodeClaim
	err := kubeclient.RetryOnConflict(func() (err error) {
		if claim, err = l.Dependencies.Kube.NodeClaims.Get(ctx, name); err != nil {
			return err
		} else if claim == nil {
			return newClaimNotFoundError(name)
		}
		if err := l.setRetainPolicy(ctx, claim); err != nil {
			return err
		}
		return l.Dependencies.Kube.NodeClaims.Delete(ctx, claim)
	})
	if err != nil {
		return nil, err
	}
	l.Progress("deleted NodeClaim " + name + " with deletion policy Retain")
	result := &ReleaseResult{Claim: name, Instance: claim.InstanceID(), Pool: claim.PoolName()}
	if result.Pool != "" {
		// The claim is already deleted, so a failure to read the pool must not be reported as a failed release.
		pool, _ := l.Dependencies.Kube.NodePools.Get(ctx, result.Pool)
		result.IsPoolDynamic = pool != nil && pool.IsDynamic()
	}
	return result, l.waitUntil(ctx, func() (string, error) {
		instance, err := describeInstance(ctx, l.Dependencies, claim.InstanceID())
		if err != nil {
			return "", err
		}
		if instance.IsTerminatingOrTerminated() {
			return "", clierror.NewCheckFailed(reasonReleaseRefused, "%s", instance.FormatState())
		}
		current, err := l.Dependencies.Kube.NodeClaims.Get(ctx, name)
		if l.Dependencies.Cluster.HasClusterTag(instance) || (current != nil && current.UID == claim.UID) {
			return "instance " + instance.ID + " to be released", err
		}
		return "", err
	})
}

// setRetainPolicy annotates the claim and then tags the instance. The tag applies even if the claim's finalizer is removed.
func (l Linker) setRetainPolicy(ctx context.Context, claim *karpenter.NodeClaim) error {
	dependencies := l.Dependencies
	if !dependencies.IsManaged(claim) {
		return newNotManagedError(claim)
	}
	if claim.IsDeletionProtected() && !claim.IsDeleting() {
		command := l.Target.FormatKubectlCommand("annotate nodeclaim %s %s-", claim.Name, wellknown.DeletionProtection)
		return clierror.NewCheckFailed(reasonReleaseRefused, "NodeClaim %s has the annotation %s, and releasing deletes the claim; first run: %s",
			claim.Name, wellknown.DeletionProtection, command)
	}
	if claim.InstanceID() == "" {
		return clierror.NewCheckFailed(reasonReleaseRefused, "NodeClaim %s has no instance to release; remove it with kubectl delete", claim.Name)
	}
	instance, err := describeInstance(ctx, dependencies, claim.InstanceID())
	if err != nil {
		return err
	}
	instanceOwnership, err := dependencies.NewOwnershipManager().Resolve(ctx, instance)
	switch {
	case err != nil:
		return err
	case instance.IsTerminatingOrTerminated() || instanceOwnership.HasLockState(v1alpha1.Terminating):
		return clierror.NewCheckFailed(reasonReleaseRefused, "instance %s is being terminated", instance.ID)
	case !instanceOwnership.IsOwnedBy(claim):
		return clierror.NewCheckFailed(reasonReleaseRefused, "NodeClaim %s does not own instance %s", claim.Name, instance.ID)
	}
	err = dependencies.Kube.NodeClaims.Update(ctx, claim, func(next *karpenter.NodeClaim) {
		next.SetAnnotation(wellknown.DeletionPolicy, cloudprovider.Retain)
	})
	if err != nil {
		return err
	}
	if err = dependencies.NewOwnershipManager().SyncTags(ctx, instanceOwnership, claim); errors.Is(err, ownership.ErrTerminating) {
		return clierror.NewCheckFailed(reasonReleaseRefused, "%v", err)
	}
	return err
}

// Print warns that the instance is still billed.
func (r *ReleaseResult) Print(out *printer.Printer) {
	out.PrintLinef("Instance %s keeps running without a claim, and is still billed. To link it again: kubectl gpuclaim link %s",
		r.Instance, r.Instance)
	if r.IsPoolDynamic {
		out.PrintLinef("NodePool %s launches a replacement only for pending pods. It neither counts nor removes this Node.", r.Pool)
	} else if r.Pool != "" {
		out.PrintLinef("NodePool %s will launch a replacement, unless you scale it down.", r.Pool)
	}
}
