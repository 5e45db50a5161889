package infra

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// IsAdmissionPolicy reports whether the object is a ValidatingAdmissionPolicy or its binding.
func IsAdmissionPolicy(object *unstructured.Unstructured) bool {
	kind := object.GetKind()
	return kind == "ValidatingAdmissionPolicy" || kind == "ValidatingAdmissionPolicyBinding"
}

// IsPolicyDenial reports whether err is a denial by gpuclaim's admission policy. Only the message names the policy.
func IsPolicyDenial(err error) bool {
	return err != nil && strings.Contains(err.Error(), "ValidatingAdmissionPolicy 'gpuclaim'")
}
