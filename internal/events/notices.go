package events

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/utils/clock"

	"github.com/gpuclaim/gpuclaim/internal/apis/core"
	"github.com/gpuclaim/gpuclaim/internal/apis/wellknown"
	"github.com/gpuclaim/gpuclaim/internal/clients/kubeclient"
	"github.com/gpuclaim/gpuclaim/internal/digest"
	"github.com/gpuclaim/gpuclaim/internal/parallel"
	"github.com/gpuclaim/gpuclaim/internal/reconcile"
)

const (
	// noticePeriod is how often an unchanged notice is repeated. The API server keeps an Event for an hour.
	noticePeriod = 45 * time.Minute
	// maxNoticesPerCall bounds the time of one invocation. A later one publishes the rest.
	maxNoticesPerCall = 2000
	maxCachedNotices  = 50_000
	maxNoticeBytes    = 2048
)

// Notice is a Kubernetes Event about a lasting state, which every pass observes again. It is neither logged nor sent to
// the bus, because its message can quote a pod's spec.
type Notice struct {
	Object          core.ObjectReference
	Reason, Message string
	// Key is equal for messages that need not both be published.
	Key string
}

// NoticePublisher publishes each notice once per noticePeriod, across invocations and processes.
type NoticePublisher struct {
	clock     clock.PassiveClock
	published *cache.LRUExpireCache
}

// NewNoticePublisher returns a publisher for the lifetime of a process.
func NewNoticePublisher(timeSource clock.PassiveClock) *NoticePublisher {
	return &NoticePublisher{clock: timeSource, published: cache.NewLRUExpireCacheWithClock(maxCachedNotices, timeSource)}
}

// Publish creates an Event for each notice that is new.
func (p *NoticePublisher) Publish(ctx context.Context, client *kubeclient.Client, notices []Notice) error {
	now := p.clock.Now().UTC()
	notices = slices.DeleteFunc(slices.Clone(notices), func(notice Notice) bool {
		_, isPublished := p.published.Get(notice.hash())
		return isPublished
	})
	return parallel.ForEach(notices[:min(len(notices), maxNoticesPerCall)], func(notice Notice) error {
		event := newKubernetesEvent(Event{
			InvolvedObject: notice.Object, Reason: notice.Reason, Message: fmt.Sprintf("%.*s", maxNoticeBytes, notice.Message),
			Warning: wellknown.GetEventType(notice.Reason) == wellknown.WarningEvent,
		}, now)
		// Another process gives the same notice the same name.
		event.Name = fmt.Sprintf("gpuclaim.%x.%s", now.Truncate(noticePeriod).Unix(), notice.hash())
		resource := client.Events
		if notice.Object.Namespace != "" {
			resource = resource.WithNamespace(notice.Object.Namespace)
		}
		if err := resource.Create(ctx, event); err != nil && !errors.Is(err, reconcile.ErrConflict) {
			return err
		}
		p.published.Add(notice.hash(), struct{}{}, noticePeriod)
		return nil
	})
}

func (n Notice) hash() string { return digest.HashJSON([]string{n.Object.UID, n.Reason, n.Key}) }
