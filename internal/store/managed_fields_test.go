package store_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuclaim/gpuclaim/internal/apis/karpenter"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/store"
	"github.com/gpuclaim/gpuclaim/test/fake/unitenv"
)

func TestOnlyTheLaunchOfAPodGangClearsManagedFields(t *testing.T) {
	for name, test := range map[string]struct {
		label, storedOrigin, origin string
		isCleared                   bool
	}{
		"launch":             {label: wellknown.PodGang, origin: karpenter.OriginLaunched, isCleared: true},
		"link":               {label: wellknown.PodGang, origin: karpenter.OriginLinked},
		"later write":        {label: wellknown.PodGang, storedOrigin: karpenter.OriginLaunched, origin: karpenter.OriginLaunched},
		"gang of own claims": {label: wellknown.Gang, origin: karpenter.OriginLaunched},
	} {
		unitenv.RunSubtest(t, name, func(t *testing.T, env *unitenv.Environment) {
			versions := store.NewNodeClaimVersions(env.CreateClaim("gpu-1", func(claim *karpenter.NodeClaim) {
				claim.SetLabel(test.label, "train")
				claim.SetAnnotation(wellknown.Origin, test.storedOrigin)
			}))
			versions.Desired.SetAnnotation(wellknown.Origin, test.origin)
			versions.Desired.SetLabel("team", "ml")
			require.NoError(t, newPatcher(env).SaveMetadata(t.Context(), &versions))

			assert.Equal(t, "ml", versions.Stored.Labels["team"])
			// The in-memory API server stores the value that makes a real one clear the field.
			assert.Equal(t, test.isCleared, env.Server.Get("nodeclaims", "gpu-1").GetField("metadata", "managedFields") != nil)
		})
	}
}
