package capacity_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ec2"
)

const examplesDirectory = "../../../infra/examples"

func applyExample(t *testing.T, s *environment.Scenario, file string) {
	t.Helper()
	manifest, err := os.ReadFile(filepath.Join(examplesDirectory, file))
	require.NoError(t, err)
	s.ApplyManifest(string(manifest))
}

func TestEveryExampleBecomesReady(t *testing.T) {
	tests := map[string]struct {
		parameters           map[string]string
		setUp                func(*environment.Scenario)
		claimCount           int
		instanceType, market string
	}{
		"class.yaml": {},
		// Nothing launches until the Deployment is scaled up.
		"dynamic-pool.yaml": {},
		"deployment.yaml":   {},
		// The pods must be valid and launch nothing. Scenarios with the real scheduler run them.
		"gpu-pod.yaml": {},
		"dra-pod.yaml": {},
		"one-gpu.yaml": {claimCount: 1, instanceType: "g6.xlarge", market: ec2.OnDemand},
		"pool.yaml":    {claimCount: 3, market: ec2.OnDemand},
		"kaito.yaml": {parameters: newEC2NodeClassParameters(), claimCount: 1, instanceType: "g5.12xlarge", market: ec2.OnDemand,
			setUp: func(s *environment.Scenario) { s.ApplyManifest(environment.KAITOPluginManifest) }},
		"spot-fallback.yaml": {claimCount: 1, instanceType: "g6e.xlarge", market: ec2.OnDemand, setUp: func(s *environment.Scenario) {
			s.EC2.SetCapacity(ec2.Pool{Market: ec2.Spot}, 0)
		}},
		"efa-gang.yaml": {claimCount: 8, instanceType: "p5.48xlarge", market: ec2.CapacityBlock, setUp: func(s *environment.Scenario) {
			startTime := s.Clock.Now().Add(2 * time.Minute)
			s.EC2.AddReservation(ec2.Reservation{
				Type: "p5.48xlarge", Zone: ec2.ZoneB, Count: 8, Block: true, Start: startTime, End: startTime.Add(24 * time.Hour),
				Tags: ec2.Tags{"purpose": "training"},
			})
		}},
		"link.yaml": {claimCount: 1, instanceType: "g4dn.xlarge", market: ec2.OnDemand, setUp: func(s *environment.Scenario) {
			s.SeedNode(ec2.Instance{ID: "i-0123456789abcdef0", Type: "g4dn.xlarge", Tags: ec2.Tags{environment.TagLinkable: environment.ClusterName}})
		}},
	}
	files, err := os.ReadDir(examplesDirectory)
	require.NoError(t, err)
	files = slices.DeleteFunc(files, os.DirEntry.IsDir) // The subdirectories have Helm values, and examples that test/conformance runs.
	require.Len(t, files, len(tests))
	for _, file := range files {
		t.Run(file.Name(), func(t *testing.T) {
			require.Contains(t, tests, file.Name())
			test := tests[file.Name()]
			s := suite.StartWithFakeClock(t, environment.Options{NoDefaultClass: true, Parameters: test.parameters})
			if test.setUp != nil {
				test.setUp(s)
			}
			applyExample(t, s, "class.yaml")
			applyExample(t, s, file.Name())

			s.WaitUntil("the class is Ready", func() bool { return s.GetClass(environment.DefaultClass).IsConditionTrue("Ready") })
			for _, claim := range s.WaitForReadyClaims(test.claimCount) {
				instance := s.GetInstance(claim.InstanceID())
				assert.Equal(t, test.market, instance.Market)
				if test.instanceType != "" {
					assert.Equal(t, test.instanceType, instance.Type)
				}
			}
			assert.Len(t, s.EC2.Instances(), test.claimCount)
		})
	}
}
