package workloads

import (
	"crypto/sha1"
	"fmt"
	"maps"
)

// mergeMaps returns a new map. A later value replaces an earlier one.
func mergeMaps(sources ...map[string]string) map[string]string {
	merged := map[string]string{}
	for _, source := range sources {
		maps.Copy(merged, source)
	}
	return merged
}

// hashText is the hash of the keys of JobSet and LeaderWorkerSet. It also replaces random suffixes, so that runs replay.
func hashText(text string) string { return fmt.Sprintf("%x", sha1.Sum([]byte(text))) }
