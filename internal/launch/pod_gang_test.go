package launch_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
	"github.com/gpuclaim/gpuclaim/test/fake/unitenv"
)

func TestLaunchOfPodGangHasNeitherGangLabelInItsFleetInput(t *testing.T) {
	unitenv.Run(t, func(t *testing.T, env *unitenv.Environment) {
		f := newLaunchFixture(t, env, newSuccess(), newSuccess(), newSuccess())
		launchClaim := func(name string, labels map[string]string) cloudprovider.FleetConfig {
			claim := env.CreateClaim(name, func(claim *karpenter.NodeClaim) {
				claim.Labels = labels
				if labels[wellknown.Gang] != "" {
					claim.SetAnnotation(wellknown.GangSize, "1")
				}
			})
			require.NoError(t, f.launchClaims(claim)[0].Err)
			return f.calls[len(f.calls)-1].input.Configs[0]
		}
		standalone := launchClaim("a", map[string]string{"team": "ml"})
		podGang := launchClaim("b", map[string]string{"team": "ml", wellknown.Gang: "launch-1", wellknown.PodGang: "train"})
		claimGang := launchClaim("c", map[string]string{"team": "ml", wellknown.Gang: "trainers"})

		assert.Equal(t, standalone, podGang)
		assert.Equal(t, standalone.Template, claimGang.Template)
		assert.Contains(t, claimGang.UserData, wellknown.Gang+"=trainers")
	})
}
