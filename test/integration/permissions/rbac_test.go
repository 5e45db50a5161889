package permissions_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"sigs.k8s.io/yaml"

	"github.com/gpuclaim/gpuclaim/test/environment/controlplane"
)

var requestInfoFactory = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// listRoles returns each document of the shipped RBAC manifest. Those that are not roles have no rules.
func listRoles(t *testing.T) (roles []rbacv1.Role) {
	for document := range strings.SplitSeq(readRepositoryFile(t, "infra/cluster/rbac.yaml"), "\n---\n") {
		var role rbacv1.Role
		require.NoError(t, yaml.Unmarshal([]byte(document), &role))
		roles = append(roles, role)
	}
	return roles
}

// listRBACGrants lists the verbs of the shipped roles.
func listRBACGrants(t *testing.T, template string) (grants []grant) {
	for _, role := range listRoles(t) {
		rules := expandRules(role.Rules)
		for i, rule := range rules {
			resource, subresource, _ := strings.Cut(rule.Resources[0], "/")
			grants = append(grants, grant{
				principal: role.Name, permission: rule.Verbs[0] + " " + rule.Resources[0],
				denialPattern: fmt.Sprintf(`403 for user "gpuclaim:\w+": %s \S*/%s\S*%s`, rule.Verbs[0], resource, subresource),
				revoke: func(t *testing.T, apiServer *controlplane.Cluster) string {
					setRules(t, apiServer, role, slices.Delete(slices.Clone(rules), i, i+1), rule)
					t.Cleanup(func() { setRules(t, apiServer, role, rules, rule) })
					return template
				}})
		}
	}
	require.NotEmpty(t, grants)
	return grants
}

// expandRules returns one rule for each verb and resource.
func expandRules(rules []rbacv1.PolicyRule) (expandedRules []rbacv1.PolicyRule) {
	for _, rule := range rules {
		for _, resource := range rule.Resources {
			for _, verb := range rule.Verbs {
				expandedRule := rule
				expandedRule.Resources = []string{resource}
				expandedRule.Verbs = []string{verb}
				expandedRules = append(expandedRules, expandedRule)
			}
		}
	}
	return expandedRules
}

// setRules replaces a role's rules, and waits until a SubjectAccessReview for changedRule reflects the change.
func setRules(t *testing.T, apiServer *controlplane.Cluster, role rbacv1.Role, rules []rbacv1.PolicyRule, changedRule rbacv1.PolicyRule) {
	ctx := context.Background() // t.Context is cancelled before cleanup functions run.
	roles, err := apiServer.GetResourceClient(role.GroupVersionKind(), role.Namespace)
	require.NoError(t, err)
	patch, err := json.Marshal(rbacv1.Role{Rules: rules})
	require.NoError(t, err)
	_, err = roles.Patch(ctx, role.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	require.NoError(t, err)

	attributes := &authorizationv1.ResourceAttributes{Namespace: role.Namespace, Group: changedRule.APIGroups[0], Verb: changedRule.Verbs[0]}
	if len(changedRule.ResourceNames) > 0 {
		attributes.Name = changedRule.ResourceNames[0]
	}
	attributes.Resource, attributes.Subresource, _ = strings.Cut(changedRule.Resources[0], "/")
	principal := "gpuclaim:reconcile" // This group is bound to every role except those of sweep and provision.
	if role.Name == "gpuclaim:sweep" || strings.HasPrefix(role.Name, "gpuclaim:provision") {
		principal = strings.TrimSuffix(role.Name, "-state")
	}
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{Groups: []string{principal}, ResourceAttributes: attributes}}
	expectedAllowed := len(rules) == len(expandRules(role.Rules))
	require.Eventually(t, func() bool {
		response, err := apiServer.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		return err == nil && response.Status.Allowed == expectedAllowed
	}, 20*time.Second, 5*time.Millisecond, "the access review did not change; another role may grant the same permission")
}
