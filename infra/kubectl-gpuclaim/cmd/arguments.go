package cmd

import (
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
)

// normalizeName trims and lowercases text. Valid object names and instance IDs contain no uppercase letters or spaces.
func normalizeName(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// parseClaimName accepts a name, or the kind/name form that kubectl get -o name prints.
func parseClaimName(text string) (string, error) {
	name := normalizeName(text)
	if kind, rest, ok := strings.Cut(name, "/"); ok && strings.HasPrefix(kind, "nodeclaim") {
		name = rest
	}
	if !wellknown.IsObjectName(name) {
		return "", fmt.Errorf("%.100q is not a valid NodeClaim name", text)
	}
	return name, nil
}

// podResourcePattern matches the spellings of the resource that kubectl accepts.
var podResourcePattern = regexp.MustCompile(`^(po|pods?)(\.|\.v1\.?)?$`)

// parseExplainTarget accepts a claim's name, or a kind and a name as one argument or two.
func parseExplainTarget(args []string) (name string, isPod bool, err error) {
	text := strings.Join(args, "/")
	kind, name, hasKind := strings.Cut(normalizeName(text), "/")
	switch {
	case !hasKind || strings.HasPrefix(kind, "nodeclaim"):
		name, err = parseClaimName(text)
		return name, false, err
	case !podResourcePattern.MatchString(kind):
		return "", false, fmt.Errorf("cannot explain the kind %.100q; pass CLAIM, or pod/NAME with --namespace", kind)
	case !wellknown.IsObjectName(name):
		return "", false, fmt.Errorf("%.100q is not a valid pod name", name)
	}
	return name, true, nil
}

// validateNamespace accepts an empty namespace, which selects the default.
func validateNamespace(namespace string) error {
	if namespace != "" && len(content.IsDNS1123Label(namespace)) > 0 {
		return fmt.Errorf("%.100q is not a valid namespace", namespace)
	}
	return nil
}

// parseInstanceID accepts an instance ID or a Node's provider ID.
func parseInstanceID(text string) (string, error) {
	for _, id := range []string{normalizeName(text), cloudprovider.ParseInstanceID(text)} {
		if cloudprovider.IsInstanceID(id) {
			return id, nil
		}
	}
	return "", fmt.Errorf("%.100q is not a valid instance ID or provider ID", text)
}
