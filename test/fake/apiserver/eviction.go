package apiserver

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const budgetResource = "poddisruptionbudgets"

func (s *Server) handleEviction(request Request, address Address, pod *Object) Response {
	var eviction struct{ DeleteOptions metav1.DeleteOptions }
	if err := json.Unmarshal(request.Body, &eviction); err != nil {
		return NewErrorResponse(apierrors.NewBadRequest(err.Error()))
	}
	if err := s.decrementBudget(request, pod); err != nil {
		return NewErrorResponse(err)
	}
	if response := s.deleteObject(request, address, pod, eviction.DeleteOptions); response.Code != http.StatusOK {
		return response
	}
	return newCreatedResponse()
}

// decrementBudget decrements status.disruptionsAllowed of the pod's budget, or returns the error that rejects the
// eviction. Every running pod counts as Ready.
func (s *Server) decrementBudget(request Request, pod *Object) *apierrors.StatusError {
	budgets := s.FindBudgets(pod)
	if len(budgets) == 0 || pod.IsDeleting() || pod.GetString("status", "phase") != "Running" {
		return nil
	}
	if len(budgets) > 1 {
		return &apierrors.StatusError{ErrStatus: metav1.Status{
			Status: metav1.StatusFailure, Code: http.StatusInternalServerError,
			Message: "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.",
		}}
	}
	budget := budgets[0]
	allowed := budget.GetInt("status", "disruptionsAllowed")
	if allowed == 0 || budget.GetInt("status", "observedGeneration") < budget.GetInt("metadata", "generation") {
		statusError := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 0)
		statusError.ErrStatus.Details.Causes = []metav1.StatusCause{{
			Type: policyv1.DisruptionBudgetCause,
			Message: fmt.Sprintf("The disruption budget %s needs %d healthy pods and has %d currently",
				budget.GetString("metadata", "name"), budget.GetInt("status", "desiredHealthy"), budget.GetInt("status", "currentHealthy")),
		}}
		return statusError
	}
	updatedBudget := &Object{fields: applyMergePatch(budget.fields, fields{"status": fields{"disruptionsAllowed": float64(allowed - 1)}})}
	s.commitWrite(request, ParseAddress(s.paths[budget.UID()]+"/status"), budget, updatedBudget)
	return nil
}

// FindBudgets returns the disruption budgets whose spec.selector matches the pod.
func (s *Server) FindBudgets(pod *Object) []*Object {
	return slices.DeleteFunc(s.List(budgetResource), func(budget *Object) bool {
		return budget.GetString("metadata", "namespace") != pod.GetString("metadata", "namespace") || !parseSelector(budget).Matches(labelAdapter{pod})
	})
}

// parseSelector returns a selector that matches nothing if spec.selector is invalid.
func parseSelector(budget *Object) labels.Selector {
	var decoded policyv1.PodDisruptionBudget
	if err := json.Unmarshal(budget.JSON(), &decoded); err != nil {
		return labels.Nothing()
	}
	selector, err := metav1.LabelSelectorAsSelector(decoded.Spec.Selector)
	if err != nil {
		return labels.Nothing()
	}
	return selector
}
