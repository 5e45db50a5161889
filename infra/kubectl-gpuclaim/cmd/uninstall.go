package cmd

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/install"
)

func (p *plugin) newUninstallCommand() *cobra.Command {
	installer := install.Installer{Progress: p.printProgress}
	var skipConfirmation bool
	command := &cobra.Command{
		Use:   "uninstall",
		Short: "Terminate gpuclaim's instances and remove it from the cluster",
		Long: "Delete gpuclaim's pools, claims and classes, drain and terminate its instances, and remove its launch templates,\n" +
			"CRDs, roles and namespace. It prompts for confirmation. Retained instances are released. Other provisioners' claims\n" +
			"and the NodeClaim, NodePool and ProvisioningRequest CRDs are kept. It requires no stack, and does not delete one.\n" +
			"It removes the admission policy first, so it also deletes claims and pools that have deletion protection.",
		Example: "  kubectl gpuclaim uninstall\n  kubectl gpuclaim uninstall --yes --wait 1h",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			t, dependencies, err := p.connectCluster(ctx, accessReadWrite)
			if err != nil {
				return err
			}
			inventory, err := install.ReadInventory(ctx, dependencies)
			if err != nil {
				return err
			}
			if err := p.confirmAction(ctx, skipConfirmation, inventory, "Uninstall from cluster "+t.ClusterName+"?"); err != nil {
				return err
			}
			installer.Target = t
			return p.printResult(installer.Uninstall(ctx, dependencies, inventory))
		},
	}
	command.Flags().BoolVarP(&skipConfirmation, "yes", "y", false, "Skip the confirmation prompt")
	command.Flags().DurationVar(&installer.Timeout, "wait", 30*time.Minute, "Timeout for the instances to terminate")
	return command
}
