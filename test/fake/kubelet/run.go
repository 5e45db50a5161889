package kubelet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
)

const workerCount = 8

// SyncResult is the result of syncing one or more objects.
type SyncResult struct {
	// HasWritten is true if a write was attempted, so another sync may have work immediately.
	HasWritten bool
	// NextDueTime is when the next timer expires, or zero.
	NextDueTime time.Time
}

func (r SyncResult) merge(other SyncResult) SyncResult {
	r.HasWritten = r.HasWritten || other.HasWritten
	if !other.NextDueTime.IsZero() && (r.NextDueTime.IsZero() || other.NextDueTime.Before(r.NextDueTime)) {
		r.NextDueTime = other.NextDueTime
	}
	return r
}

// newWriteProgress returns the Progress of one write. It ignores Conflict and NotFound, because the object is synced again.
func newWriteProgress(err error) (SyncResult, error) {
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		err = nil
	}
	return SyncResult{HasWritten: true}, err
}

// syncObject makes at most one write for one object, so that every intermediate state is observable.
func (s *Simulator) syncObject(ctx context.Context, key key) (SyncResult, error) {
	switch key.kind {
	case nodeKind:
		return s.syncNode(ctx, key)
	case podKind:
		return s.syncPod(ctx, key)
	case leaseKind:
		return s.renewLease(ctx, key.name)
	case budgetKind:
		return s.syncBudget(ctx, key)
	default:
		return SyncResult{}, nil
	}
}

// Step reloads the caches from the API server, and syncs every object once.
func (s *Simulator) Step(ctx context.Context) (SyncResult, error) {
	var keys []key
	for _, kind := range listKinds() {
		if err := s.reloadStore(ctx, kind); err != nil {
			return SyncResult{}, fmt.Errorf("list %ss: %w", kind, err)
		}
		names := s.stores[kind].ListKeys()
		if kind == nodeKind {
			s.mu.Lock()
			names = slices.AppendSeq(names, maps.Keys(s.instances))
			s.mu.Unlock()
		}
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			keys = append(keys, key{kind, name})
		}
	}
	var total SyncResult
	for _, key := range keys {
		progress, err := s.collectGarbage(ctx, key)
		if !progress.HasWritten && err == nil {
			progress, err = s.syncObject(ctx, key)
		}
		if err != nil {
			return total, fmt.Errorf("%s %s: %w", key.kind, key.name, err)
		}
		total = total.merge(progress)
	}
	return total, nil
}

func (s *Simulator) reloadStore(ctx context.Context, kind kind) error {
	source, _ := s.newListSource(kind)
	list, err := source.ListWithContext(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) { // The test did not install the CRD.
		return s.stores[kind].Replace(nil, "")
	} else if err != nil {
		return err
	}
	var items []any
	err = meta.EachListItem(list, func(item runtime.Object) error {
		items = append(items, item)
		return nil
	})
	return errors.Join(err, s.stores[kind].Replace(items, ""))
}

// Run syncs objects on watch events until ctx is cancelled. It requires a real clock. A failed write is passed to
// reportError and retried.
func (s *Simulator) Run(ctx context.Context, reportError func(error)) error {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[key](5*time.Millisecond, time.Second))
	defer queue.ShutDown()
	watchedKinds := []kind{nodeKind, podKind}
	if !s.config.RealControllers {
		watchedKinds = append(watchedKinds, daemonSetKind)
	}
	var informers []cache.SharedIndexInformer
	for _, kind := range watchedKinds {
		informer, err := s.newInformer(kind, queue)
		if err != nil {
			return err
		}
		s.stores[kind] = informer.GetIndexer()
		informers = append(informers, informer)
	}
	s.mu.Lock()
	s.queue = queue
	for name := range s.instances {
		s.recordChange(name)
	}
	s.mu.Unlock()

	var waitGroup sync.WaitGroup
	for _, informer := range informers {
		waitGroup.Go(func() { informer.RunWithContext(ctx) })
	}
	for range workerCount {
		waitGroup.Go(func() { s.runWorker(ctx, queue, reportError) })
	}
	<-ctx.Done()
	queue.ShutDown()
	waitGroup.Wait()
	return nil
}

func (s *Simulator) newInformer(kind kind, queue workqueue.TypedInterface[key]) (cache.SharedIndexInformer, error) {
	source, objectType := s.newListSource(kind)
	informer := cache.NewSharedIndexInformer(source, objectType, 0, newIndexers())
	enqueue := func(item any) {
		if tombstone, ok := item.(cache.DeletedFinalStateUnknown); ok {
			item = tombstone.Obj
		}
		for _, key := range s.listAffectedKeys(item) {
			queue.Add(key)
		}
	}
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    enqueue,
		DeleteFunc: enqueue,
		UpdateFunc: func(_, after any) { enqueue(after) },
	})
	return informer, err
}

// listAffectedKeys returns the keys to sync after a change to object.
func (s *Simulator) listAffectedKeys(object any) []key {
	var keys []key
	switch object := object.(type) {
	case *corev1.Node:
		keys = s.listNodeKeys(object.Name)
	case *corev1.Pod: // It may be a device plugin, which changes the Node's status.
		keys = []key{getObjectKey(podKind, object), getNodeKey(object)}
	case *appsv1.DaemonSet:
		for _, nodeName := range s.stores[nodeKind].ListKeys() {
			keys = append(keys, key{nodeKind, nodeName})
		}
	}
	return keys
}

// listNodeKeys returns the keys of the objects that one kubelet writes.
func (s *Simulator) listNodeKeys(nodeName string) []key {
	keys := []key{{nodeKind, nodeName}}
	if s.config.RealControllers {
		keys = append(keys, key{leaseKind, nodeName})
	}
	for _, pod := range listByIndex[*corev1.Pod](s, podKind, nodeIndex, nodeName) {
		keys = append(keys, getObjectKey(podKind, pod))
	}
	return keys
}

func (s *Simulator) runWorker(ctx context.Context, queue workqueue.TypedRateLimitingInterface[key], reportError func(error)) {
	for {
		key, shutDown := queue.Get()
		if shutDown || ctx.Err() != nil {
			return
		}
		progress, err := s.syncObject(ctx, key)
		switch {
		case err != nil && ctx.Err() == nil:
			reportError(fmt.Errorf("%s %s: %w", key.kind, key.name, err))
			queue.AddRateLimited(key)
		case !progress.NextDueTime.IsZero():
			queue.AddAfter(key, progress.NextDueTime.Sub(s.config.Clock.Now()))
		case progress.HasWritten:
			queue.AddAfter(key, time.Second) // A write that failed with a conflict may produce no watch event.
		default:
			queue.Forget(key)
		}
		queue.Done(key)
	}
}
