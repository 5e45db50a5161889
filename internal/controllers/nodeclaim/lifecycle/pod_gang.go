package lifecycle

import (
	"fmt"
	"time"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// gangCreationTimeout is how long provision has to create the other claims of a gang before a member reports GangIncomplete.
const gangCreationTimeout = 10 * time.Second

// ErrGangBeingCreated is the result of each member of a gang whose other claims provision is about to create.
var ErrGangBeingCreated = fmt.Errorf("provision is creating the claims of the gang: %w", reconcile.ErrInProgress)

// deferIncompletePodGangs saves each new member the two writes and the Event that would report GangIncomplete.
func deferIncompletePodGangs(states []*launchState, gangs gangIndex, now time.Time) {
	for _, s := range states {
		claim := s.Claim.Original
		isNew := claim.Labels[wellknown.PodGang] != "" && claim.IsUnreconciled() && now.Sub(claim.CreationTimestamp) < gangCreationTimeout
		if isNew && s.request != nil && len(gangs[s.constraints.Gang]) < s.constraints.GangSize {
			s.Err = ErrGangBeingCreated
		}
	}
}
