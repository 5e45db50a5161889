package plugin_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/cmd"
	"github.com/gpuclaim/gpuclaim/test/environment"
)

func TestPlanOfAJobWithTheGangLabelCountsTheWholeGang(t *testing.T) {
	f := startRealClockFixture(t, environment.Options{})
	const job = `---
{apiVersion: batch/v1, kind: Job, metadata: {name: train}, spec: {parallelism: 2, template: {
  metadata: {labels: {gpuclaim.dev/gang: train}, annotations: {gpuclaim.dev/gang-size: %q}},
  spec: {restartPolicy: Never, containers: [{name: main, image: none, resources: {limits: {nvidia.com/gpu: 4}}}]}}}}
`
	pool := f.formatG6Pool("weight: 1")
	assert.Equal(t, map[string]int{"g6.12xlarge": 3}, countPlannedTypes(f.planManifest(cmd.ExitOK, fmt.Sprintf(job, "3")+pool)))

	result := f.runWithStdin(fmt.Sprintf(job, "three")+pool, "plan", "-f", "-")
	assert.Contains(t, result.stdout, `annotation gpuclaim.dev/gang-size="three" is not an integer`)
}
