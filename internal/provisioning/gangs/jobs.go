package gangs

import (
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

type job struct {
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		Succeeded int `json:"succeeded"`
		// FailedIndexes has the form "1,3-5".
		FailedIndexes string `json:"failedIndexes"`
	} `json:"status"`
}

// countFinishedPods counts the pods that the Job does not create again.
func (j *job) countFinishedPods() int {
	count := j.Status.Succeeded
	for interval := range strings.SplitSeq(j.Status.FailedIndexes, ",") {
		firstText, lastText, _ := strings.Cut(interval, "-")
		if first, err := strconv.Atoi(firstText); err == nil {
			last, _ := strconv.Atoi(lastText) // A single index has none.
			count += 1 + max(0, last-first)
		}
	}
	return count
}

// readJobs reads the Jobs of the gangs that they alone may be deleting, and of those whose other pods may have finished.
func (f *finder) readJobs() {
	groups := slices.DeleteFunc(f.listValidGroups(), func(g *group) bool {
		isComplete := len(filterPods(g.members, isLive)) >= g.size
		return len(listJobs(g.members)) == 0 || (isComplete && !g.isDeclaredByPods())
	})
	names := sets.New[string]()
	for _, g := range groups {
		for _, owner := range listJobs(g.members) {
			names.Insert(owner.Name)
		}
	}
	if names.Len() == 0 {
		return
	}
	jobs, err := f.listObjects(jobKind, f.Namespace, sets.List(names)...)
	for _, g := range groups {
		g.err = err
		if jobs != nil {
			g.err = wrapError(g.key, g.addJobs(jobs))
		}
	}
}

func (g *group) isDeclaredByPods() bool {
	return g.key.source.sizeAnnotation != "" && g.key.source.kind == nil
}

func (g *group) addJobs(jobs map[string]jsontext.Value) error {
	g.finishedCounts = map[types.UID]int{}
	for _, owner := range listJobs(g.members) {
		decoded, err := decodeJSON[job](jobs[owner.Name])
		switch {
		case err == nil && decoded.UID == owner.UID && decoded.DeletionTimestamp == nil:
			g.finishedCounts[owner.UID] = decoded.countFinishedPods()
		case g.isDeclaredByPods():
			return fmt.Errorf("its Job %.253q %w", owner.Name, errDeleted)
		}
	}
	return nil
}

// countFinished counts the role's members that have ended for good, even if their pods were deleted with their Nodes.
func (g *group) countFinished(r *rolePods) int {
	count := r.finishedCount
	for _, owner := range listJobs(r.members) {
		count += g.finishedCounts[owner.UID]
	}
	return max(count, len(filterPods(r.members, hasSucceeded)))
}

// listJobs returns the Jobs that control the live ones of members.
func listJobs(members []*corev1.Pod) []*metav1.OwnerReference {
	var jobs []*metav1.OwnerReference
	seen := sets.New[types.UID]()
	for _, pod := range filterPods(members, isLive) {
		owner := metav1.GetControllerOfNoCopy(pod)
		if owner != nil && owner.APIVersion == "batch/v1" && owner.Kind == "Job" && !seen.Has(owner.UID) {
			seen.Insert(owner.UID)
			jobs = append(jobs, owner)
		}
	}
	return jobs
}
