// Command local runs gpuclaim against a real Kubernetes control plane and a simulated AWS until it is interrupted.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/environment/controlplane"
	"github.com/gpuclaim/gpuclaim/test/environment/simcontrol"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// Handle SIGPIPE, so that a closed stdout cannot terminate the process before it stops the servers.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	err := newCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	options := environment.Options{RealControllers: true, Log: os.Stdout}
	var parameters []string
	var network string
	command := &cobra.Command{
		Use:          "local",
		Short:        "Run gpuclaim against a real Kubernetes control plane and a simulated AWS until interrupted",
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if options.Parameters, err = parseParameters(parameters); err != nil {
				return err
			}
			if options.Network, err = parseNetworkLayout(network); err != nil {
				return err
			}
			if command.Flags().Changed("schedule-every") && options.ScheduleInterval <= 0 {
				return fmt.Errorf("--schedule-every must be positive, got %s", options.ScheduleInterval)
			}
			return runEnvironment(command.Context(), options)
		},
	}
	flags := command.Flags()
	flags.StringArrayVar(&parameters, "parameter", nil, "a stack parameter as `Name=Value`; repeatable")
	flags.DurationVar(&options.ScheduleInterval, "schedule-every", 0, "the interval of sweep and provision, such as 2s (default: the template's rate)")
	flags.StringVar(&network, "network", "",
		fmt.Sprintf("the cluster's network `layout`, one of %v (default: private subnets behind NAT, and no worker node)",
			environment.ListNetworkLayouts()))
	flags.BoolVar(&options.DRA, "dra", false, "install NVIDIA's DRA driver instead of its device plugin")
	flags.BoolVar(&options.DropEvents, "drop-events", false, "discard every audit and EC2 event")
	flags.StringVar(&options.AWSEndpoint, "aws-endpoint", "", "send EC2, SSM and EKS calls to another simulator at `URL`, such as moto")
	return command
}

func parseNetworkLayout(name string) (environment.NetworkLayout, error) {
	layout := environment.NetworkLayout(strings.ToLower(strings.TrimSpace(name)))
	if layout != "" && !slices.Contains(environment.ListNetworkLayouts(), layout) {
		return "", fmt.Errorf("--network %q is not one of %v", name, environment.ListNetworkLayouts())
	}
	return layout, nil
}

func parseParameters(pairs []string) (map[string]string, error) {
	parameters := map[string]string{}
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		if !ok || name == "" {
			return nil, fmt.Errorf("--parameter %q is not Name=Value", pair)
		}
		parameters[name] = value
	}
	return parameters, nil
}

func runEnvironment(ctx context.Context, options environment.Options) (err error) {
	root, err := controlplane.FindRepositoryRoot()
	if err != nil {
		return err
	}
	script, err := lockEnvFile(filepath.Join(root, ".local", "env"))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, script.unlock()) }()

	fmt.Println("Building the functions and starting the cluster. AWS is simulated.")
	env, err := environment.Start(ctx, options)
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	// Remove the file first, so that it never refers to an environment that is stopping.
	defer func() { err = errors.Join(err, script.remove(), env.Stop()) }()
	// This parameter is for KAITO, whose claims have a taint that only its own device plugin tolerates.
	if options.Parameters["ServeEC2NodeClassClaims"] == "true" {
		if err := env.Cluster.ApplyManifest(ctx, []byte(environment.KAITOPluginManifest)); err != nil {
			return err
		}
	}
	env.RunSchedule(ctx) // kubectl gpuclaim doctor checks for a sweep heartbeat.
	control := simcontrol.NewServer(env, options)
	defer control.Close()
	if err := script.write(env, control, root); err != nil {
		return err
	}
	fmt.Println("Ready. In another shell: . .local/env && kubectl get gpunodeclasses,nodeclaims,nodes")
	<-ctx.Done()
	fmt.Println("Stopping.")
	return nil
}
