package wellknown

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// maxTypoDistance is the largest edit distance at which a key counts as a misspelling.
const maxTypoDistance = 2

// Keys are the gpuclaim labels and annotations that are allowed on one kind of object.
type Keys struct{ Labels, Annotations []string }

// GetNodeClaimKeys returns the keys allowed on a NodeClaim and in a NodePool's template.
func GetNodeClaimKeys() Keys {
	return Keys{
		Labels: []string{Gang, NodeClass, InstanceID, Pool, PodGang, FractionalGPU},
		Annotations: []string{
			DeletionPolicy, DeletionProtection, GangSize, Linked, NodeClassHash, Origin,
			ReservationEnd, MaintenanceAt, RebootAt, RequiredLabels, PoolMember, PoolHash, AdoptedAt,
		},
	}
}

// Check returns an error for the first key that resembles a gpuclaim key and is not in k.
// Ignoring such a key could terminate an instance that the user intended to retain.
func (k Keys) Check(labels, annotations map[string]string) error {
	if key, found := findUnexpectedKey(labels, k.Labels); found {
		return fmt.Errorf("label %.100q %s", key, k.explainKey(key))
	}
	if key, found := findUnexpectedKey(annotations, k.Annotations); found {
		return fmt.Errorf("annotation %.100q %s", key, k.explainKey(key))
	}
	return nil
}

// findUnexpectedKey returns the first such key in sorted order, so that the message is stable.
func findUnexpectedKey(metadata map[string]string, allowed []string) (string, bool) {
	var unexpected []string
	for key := range metadata {
		if ResemblesReservedKey(key) && !slices.Contains(allowed, key) {
			unexpected = append(unexpected, key)
		}
	}
	if len(unexpected) == 0 {
		return "", false
	}
	return slices.Min(unexpected), true
}

func (k Keys) explainKey(key string) string {
	claimKeys := GetNodeClaimKeys()
	known := slices.Concat(claimKeys.Labels, claimKeys.Annotations)
	switch {
	case slices.Contains(k.Annotations, key):
		return "must be an annotation"
	case slices.Contains(k.Labels, key):
		return "must be a label"
	case slices.Contains(known, key):
		return "belongs on a NodeClaim, or in a NodePool's spec.template.metadata"
	}
	for _, candidate := range known {
		if isTypo(getKeyName(key), getKeyName(candidate)) {
			return fmt.Sprintf("is unknown; did you mean %q?", candidate)
		}
	}
	return "is not a gpuclaim key; remove it or use another prefix"
}

// ResemblesReservedKey reports whether a key is one that gpuclaim reads, or a probable misspelling of one.
func ResemblesReservedKey(key string) bool {
	prefix, name := splitKey(key)
	isDeletionKey := func() bool {
		return isTypo(name, getKeyName(DeletionPolicy)) || isTypo(name, getKeyName(DeletionProtection))
	}
	switch {
	case prefix == "":
		return isDeletionKey()
	case prefix == "karpenter.sh":
		return isTypo(name, getKeyName(Linked)) || isDeletionKey()
	case strings.HasPrefix(prefix, "karpenter"):
		return name == getKeyName(Linked)
	}
	return ResemblesGroup(prefix)
}

// ResemblesGroup reports whether a lower-case domain is gpuclaim's API group, or a probable misspelling of it.
func ResemblesGroup(group string) bool {
	product, domain, _ := strings.Cut(group, ".")
	return isTypo(group, Group) || (product == "gpuclaim" && !strings.Contains(domain, "."))
}

// splitKey returns the prefix, which may be empty, and the name of a key, in lower case.
func splitKey(key string) (prefix, name string) {
	key = strings.ToLower(key)
	if prefix, name, hasPrefix := strings.Cut(key, "/"); hasPrefix {
		return prefix, name
	}
	return "", key
}

func getKeyName(key string) string {
	_, name := splitKey(key)
	return name
}

// isTypo compares first bytes and lengths before the edit distance, because the sweep tests every key of every claim.
func isTypo(text, expected string) bool {
	if text == "" || text[0] != expected[0] {
		return false
	}
	lengthDifference := max(len(text)-len(expected), len(expected)-len(text))
	return lengthDifference <= maxTypoDistance && levenshtein.ComputeDistance(text, expected) <= maxTypoDistance
}
