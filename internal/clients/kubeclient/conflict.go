package kubeclient

import (
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

// conflictError matches reconcile.ErrConflict, and describes the precondition that failed.
type conflictError struct{ kind, name, detail string }

func (e conflictError) Error() string {
	return fmt.Sprintf("conflict: %s %q %s", e.kind, e.name, e.detail)
}

func (conflictError) Unwrap() error { return reconcile.ErrConflict }

// wrapError adds the kind and name to the error of a write, and converts a failed precondition to a conflictError.
func (e endpoint) wrapError(operation string, metadata *core.Object, err error) error {
	conflict := conflictError{kind: e.kind, name: metadata.Name}
	switch {
	case apierrors.IsAlreadyExists(err):
		conflict.detail = "already exists"
	case apierrors.IsConflict(err):
		conflict.detail = "was modified after resourceVersion " + metadata.ResourceVersion
	case isObjectNotFound(err, metadata.Name):
		conflict.detail = "was deleted after resourceVersion " + metadata.ResourceVersion
	default:
		return fmt.Errorf("%s %s %s: %w", operation, e.kind, metadata.Name, err)
	}
	return conflict
}

const maxConflictAttempts = 8

// RetryOnConflict calls readAndWrite up to maxConflictAttempts times, without delay, while it returns a conflict error.
func RetryOnConflict(readAndWrite func() error) error {
	isConflict := func(err error) bool { return errors.Is(err, reconcile.ErrConflict) }
	// The result of OnError is not used, because it replaces a timeout with the conflict of an earlier attempt.
	var lastErr error
	_ = retry.OnError(wait.Backoff{Steps: maxConflictAttempts}, isConflict, func() error {
		lastErr = readAndWrite()
		return lastErr
	})
	return lastErr
}

// IsRefused reports whether validation, admission or authorization rejected a write, so that a retry would fail too.
func IsRefused(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err)
}
