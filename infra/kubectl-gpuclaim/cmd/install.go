package cmd

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/install"
)

func (p *plugin) newInstallCommand() *cobra.Command {
	installer := install.Installer{Progress: p.printProgress}
	command := &cobra.Command{
		Use:   "install",
		Short: "Apply the CRDs, the roles, the admission policy, the default class and the webhook configuration",
		Long: "Apply the CRDs, the roles and the admission policy, and the webhook configuration if the stack has one.\n" +
			"The NodeClaim, NodePool and ProvisioningRequest CRDs and the default class are created only if absent.\n" +
			"It works before the stack exists, and is idempotent.",
		Example: "  kubectl gpuclaim install\n  kubectl gpuclaim install --stack gpuclaim --wait 0",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) (err error) {
			ctx := command.Context()
			if installer.Target, err = p.openTarget(ctx, accessReadWrite); err != nil {
				return err
			}
			if err := installer.FindStack(ctx); err != nil {
				return err
			}
			if installer.HasExplicitCluster() {
				if _, err := installer.BuildDependencies(ctx); err != nil {
					return err
				}
			}
			return p.printResult(installer.Install(ctx))
		},
	}
	command.Flags().DurationVar(&installer.Timeout, "wait", 3*time.Minute,
		"Timeout for the Lambda functions to reach the cluster; 0 skips the wait")
	return command
}
