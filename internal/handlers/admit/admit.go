// Package admit is the admission webhook. Its URL is public, so it can do no more than enqueue a request
// and patch the claim or class that it was shown.
package admit

import (
	"context"
	"crypto/subtle"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-lambda-go/events"

	"github.com/gpuclaim/gpuclaim/internal/clients/lambdaenv"
	"github.com/gpuclaim/gpuclaim/internal/clients/queue"
)

const (
	// maxBodyBytes holds an old and a new object of etcd's largest size.
	maxBodyBytes = 4 << 20
	// sendTimeout keeps a slow queue from delaying the user's write or losing the patch.
	sendTimeout = time.Second
)

// Handler is the admit function.
type Handler struct {
	Secret                  string
	ServeEC2NodeClassClaims bool
	Queue                   *queue.Queue
	Log                     *slog.Logger
}

// New makes no call.
func New(runtime lambdaenv.Runtime) *Handler {
	config := runtime.Config
	return &Handler{Secret: config.WebhookSecret, ServeEC2NodeClassClaims: config.ServeEC2NodeClassClaims, Queue: runtime.NewQueue(), Log: runtime.NewLogger()}
}

// Handle answers one request to the function's URL. It never logs the path, which is the secret.
func (h *Handler) Handle(ctx context.Context, request events.LambdaFunctionURLRequest) (events.LambdaFunctionURLResponse, error) {
	path := strings.Trim(request.RawPath, "/")
	if h.Secret == "" || subtle.ConstantTimeCompare([]byte(path), []byte(h.Secret)) != 1 {
		return events.LambdaFunctionURLResponse{StatusCode: http.StatusNotFound}, nil
	}
	admission, err := parseRequest(request)
	if err != nil {
		// The error can quote a pod, so only the sender gets it.
		h.Log.WarnContext(ctx, "malformed admission review", "bodyBytes", len(request.Body))
		return events.LambdaFunctionURLResponse{StatusCode: http.StatusBadRequest, Body: err.Error()}, nil
	}

	if requests := admission.listReconcileRequests(h.ServeEC2NodeClassClaims); len(requests) > 0 {
		sendCtx, cancel := context.WithTimeout(ctx, sendTimeout)
		defer cancel()
		if err := h.Queue.Send(sendCtx, requests...); err != nil {
			h.Log.ErrorContext(ctx, "request not enqueued; the sweep will find the change", "name", requests[0].Name, "error", err)
		}
	}

	admissionResponse := &response{UID: admission.UID, Allowed: true}
	if operations := admission.buildPatch(); len(operations) > 0 {
		admissionResponse.PatchType = "JSONPatch"
		if admissionResponse.Patch, err = json.Marshal(operations); err != nil {
			return events.LambdaFunctionURLResponse{}, err
		}
	}
	body, err := json.Marshal(review{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview", Response: admissionResponse})
	return events.LambdaFunctionURLResponse{
		StatusCode: http.StatusOK, Headers: map[string]string{"Content-Type": "application/json"}, Body: string(body),
	}, err
}

func parseRequest(from events.LambdaFunctionURLRequest) (*request, error) {
	if len(from.Body) > maxBodyBytes {
		return nil, fmt.Errorf("the body is over %d MiB", maxBodyBytes>>20)
	}
	body := []byte(from.Body)
	if from.IsBase64Encoded {
		var err error
		if body, err = base64.StdEncoding.DecodeString(from.Body); err != nil {
			return nil, fmt.Errorf("the body is not base64: %w", err)
		}
	}
	var parsed review
	if err := json.Unmarshal(body, &parsed); err != nil {
		// The error can quote a value of any length.
		return nil, fmt.Errorf("the body is not an AdmissionReview: %.200w", err)
	}
	if parsed.Request == nil {
		return nil, errors.New("the AdmissionReview has no request")
	}
	return parsed.Request, nil
}
