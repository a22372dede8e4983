package main

import (
	"context"
	"sync"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/countersign/countersign/test/harness"
)

// approvalWatcher records when a watch delivers each creation and approval, as a kubelet would observe them.
type approvalWatcher struct {
	bench    *bench
	stop     context.CancelFunc
	watching sync.WaitGroup

	mu                sync.Mutex
	created, approved map[string]time.Time
	first, last       time.Time
}

func (b *bench) watchApprovals() *approvalWatcher {
	version := harness.Must(b.CSRs().List(b.Ctx, metav1.ListOptions{Limit: 1})).ResourceVersion
	ctx, stop := context.WithCancel(b.Ctx)
	w := &approvalWatcher{bench: b, stop: stop, created: map[string]time.Time{}, approved: map[string]time.Time{}}
	// The API server closes a watch that falls behind, which is most likely at the highest rates. client-go's
	// RetryWatcher would add up to a second to such a run.
	w.watching.Go(func() {
		for ctx.Err() == nil {
			stream, err := b.CSRs().Watch(ctx, metav1.ListOptions{ResourceVersion: version})
			if err != nil {
				continue
			}
			for e := range stream.ResultChan() {
				if csr, ok := e.Object.(*certv1.CertificateSigningRequest); ok {
					version = csr.ResourceVersion
					w.recordEvent(e.Type, csr)
				}
			}
		}
	})
	return w
}

func (w *approvalWatcher) recordEvent(eventType watch.EventType, csr *certv1.CertificateSigningRequest) {
	now := time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	if eventType == watch.Added {
		w.created[csr.Name] = now
	} else if conditions := csr.Status.Conditions; eventType == watch.Modified && len(conditions) == 1 &&
		conditions[0].Type == certv1.CertificateApproved && w.approved[csr.Name].IsZero() {
		w.approved[csr.Name] = now
		w.last = now
		if w.first.IsZero() {
			w.first = now
		}
	}
}

// waitUntil blocks until isDone returns true, and then stops the watch.
func (w *approvalWatcher) waitUntil(isDone func() bool) {
	defer w.watching.Wait()
	defer w.stop()
	w.bench.WaitUntil("the approvals", func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return isDone()
	})
}

func (w *approvalWatcher) waitForCount(count int) {
	w.waitUntil(func() bool { return len(w.approved) >= count })
}

// listLatencies returns the milliseconds from each request's creation to its approval. The watch must have stopped.
func (w *approvalWatcher) listLatencies() (latencies series) {
	for name, approvedAt := range w.approved {
		if createdAt, ok := w.created[name]; ok {
			latencies.addSample(approvedAt.Sub(createdAt).Seconds() * 1000)
		}
	}
	return latencies
}
