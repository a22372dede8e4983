package jetstream

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/synadia-io/orbit.go/jetstreamext"

	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/events/record"
)

const (
	// A single server syncs for each write, but only once for an atomic batch. It stages each batch in separate
	// files, which costs as much as many writes, so fewer than minBatchSize are written individually.
	minBatchSize, targetBatchSize, maxBatchSize = 16, 96, 256
	// Concurrent writes indicate that more will follow, so a batch collects writes while at least minConcurrent arrive
	// per lingerInterval.
	minConcurrent             = 4
	lingerInterval, maxLinger = 10 * time.Millisecond, 100 * time.Millisecond
)

// batchWriter writes immediately when it is idle. Writes that arrive during a write form the next batch.
type batchWriter struct {
	client  *natsclient.Client
	batches *prometheus.CounterVec
	// leader is a lock, held by the caller that writes the queued messages of all callers.
	leader chan struct{}

	mu        sync.Mutex
	queue     []*pendingWrite
	lastCount int // the size of the previous batch
}

type pendingWrite struct {
	message  *nats.Msg
	done     chan struct{}
	sequence uint64
	err      error
}

func newBatchWriter(client *natsclient.Client, metrics prometheus.Registerer) *batchWriter {
	return &batchWriter{client: client, leader: make(chan struct{}, 1), batches: record.NewBatchCounter(metrics)}
}

func (w *batchWriter) writeSingleMessage(ctx context.Context, m *nats.Msg) (uint64, error) {
	ack, err := w.client.PublishMsg(ctx, m, jetstream.WithRetryAttempts(0))
	if err != nil {
		return 0, err
	}
	if expected := w.client.Names.OutcomesStream(); ack.Stream != expected {
		return 0, fmt.Errorf("outcome was stored in stream %s instead of %s", ack.Stream, expected)
	}
	return ack.Sequence, nil
}

// writeBatchedMessage is writeSingleMessage, in a batch if other writes are queued.
func (w *batchWriter) writeBatchedMessage(ctx context.Context, m *nats.Msg) (uint64, error) {
	write := &pendingWrite{message: m, done: make(chan struct{})}
	w.mu.Lock()
	w.queue = append(w.queue, write)
	w.mu.Unlock()
	for {
		select {
		case <-write.done:
			return write.sequence, write.err
		case w.leader <- struct{}{}:
			w.flushQueue(context.WithoutCancel(ctx))
			<-w.leader
		}
	}
}

func (w *batchWriter) flushQueue(ctx context.Context) {
	w.waitForBatch()
	ctx, cancel := context.WithTimeout(ctx, natsclient.RequestTimeout)
	defer cancel()
	batch := w.takeBatch()
	// One conflict fails a whole batch. Compare-and-set makes it safe to retry each write individually.
	if len(batch) >= minBatchSize && w.commitBatch(ctx, batch) {
		return
	}
	var writing sync.WaitGroup
	for _, write := range batch {
		writing.Go(func() {
			write.sequence, write.err = w.writeSingleMessage(ctx, write.message)
			close(write.done)
		})
	}
	writing.Wait()
}

func (w *batchWriter) countQueuedWrites() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.queue)
}

// waitForBatch returns once the queue has targetBatchSize writes, or fewer than minConcurrent arrive in a
// lingerInterval.
func (w *batchWriter) waitForBatch() {
	previous := w.countQueuedWrites()
	isConcurrent := previous > 0 && w.lastCount+previous >= minConcurrent
	for start := time.Now(); isConcurrent && previous < targetBatchSize && time.Since(start) < maxLinger; {
		time.Sleep(lingerInterval)
		current := w.countQueuedWrites()
		isConcurrent = current-previous >= minConcurrent
		previous = current
	}
}

func (w *batchWriter) takeBatch() (batch []*pendingWrite) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var deferred []*pendingWrite
	chains := map[string]bool{}
	for _, write := range w.queue {
		// The server checks each message against the stream as it was before the batch, so two messages of one chain
		// would both pass.
		chain := write.message.Header.Get(jetstream.ExpectedLastSubjSeqSubjHeader)
		if chains[chain] || len(batch) == maxBatchSize {
			deferred = append(deferred, write)
		} else {
			chains[chain] = true
			batch = append(batch, write)
		}
	}
	w.queue = deferred
	w.lastCount = len(batch)
	return batch
}

// commitBatch stores batch atomically, and reports whether it succeeded.
func (w *batchWriter) commitBatch(ctx context.Context, batch []*pendingWrite) bool {
	messages := make([]*nats.Msg, len(batch))
	for i, write := range batch {
		messages[i] = write.message
	}
	ack, err := jetstreamext.PublishMsgBatch(ctx, w.client, messages, jetstreamext.BatchFlowControl{})
	if err != nil || ack.Stream != w.client.Names.OutcomesStream() {
		w.batches.WithLabelValues("failed").Inc()
		return false
	}
	w.batches.WithLabelValues("stored").Inc()
	for i, write := range batch {
		write.sequence = ack.Sequence - uint64(len(batch)-1-i)
		close(write.done)
	}
	return true
}
