package cmd

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
)

func (p *plugin) newPlanCommand() *cobra.Command {
	var files []string
	var namespace string
	var replicas int64
	command := &cobra.Command{
		Use:   "plan -f FILE",
		Short: "Show what a file's workloads, claims and pools would launch, or why nothing can",
		Long: "Show what a file's workloads, claims and pools would launch, or why nothing can. For a Deployment, Job,\n" +
			"StatefulSet, ReplicaSet, CronJob or Pod, that includes the hourly price. Pools and classes in the file override\n" +
			"the cluster's. Nothing is launched or stored, so EC2's capacity and quotas are not tested.",
		Example: "  kubectl gpuclaim plan -f deployment.yaml --replicas 6\n  kustomize build . | kubectl gpuclaim plan -f -",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			var objects []*unstructured.Unstructured
			for _, file := range files {
				fileObjects, err := readManifestFile(file, p.In)
				if err != nil {
					return err
				}
				objects = append(objects, fileObjects...)
			}
			if replicas < 0 {
				return fmt.Errorf("--replicas cannot be negative, but is %d", replicas)
			}
			if err := validateNamespace(namespace); err != nil {
				return err
			}
			t, dependencies, err := p.connectCluster(ctx, accessReadOnly)
			if err != nil {
				return err
			}
			parser := &workloadParser{target: t, objects: objects, namespace: namespace}
			if command.Flags().Changed("replicas") {
				parser.replicas = &replicas
			}
			manifests, err := parseManifests(ctx, parser)
			if err != nil {
				return err
			}
			if manifests.skippedKinds.Len() > 0 {
				p.printProgress("skipped the objects of these kinds: " + strings.Join(sets.List(manifests.skippedKinds), ", "))
			}
			return p.printResult(BuildPlan(ctx, dependencies, manifests))
		},
	}
	command.Flags().StringArrayVarP(&files, "filename", "f", nil, "A `file` of YAML or JSON, or - for standard input; repeatable")
	command.Flags().StringVarP(&namespace, "namespace", "n", "", "The namespace of the file's workloads (default: the kubeconfig context's)")
	command.Flags().Int64Var(&replicas, "replicas", 0, "The `number` of pods of each workload (default: the file's)")
	_ = command.MarkFlagRequired("filename") // It fails only for a flag that does not exist.
	return command
}
