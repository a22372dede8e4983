package fake

import (
	"io"
	"net/http"
	"strconv"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/countersign/countersign/test/sample"
)

type watchBody struct {
	io.ReadCloser
	server *io.PipeWriter
}

// EndWatch closes a watch from the server side.
func EndWatch(response *http.Response) { _ = response.Body.(watchBody).server.Close() }

// StallWatches stops the open watches from sending events, without closing them.
func (s *APIServer) StallWatches() {
	s.withLock(func() {
		close(s.muted)
		s.muted = make(chan struct{})
	})
	synctest.Wait()
}

// serveWatch sends the changes after the requested resourceVersion, and a bookmark every minute. Like a real API
// server, it sends no changes while that version is in the future.
func (s *APIServer) serveWatch(r *http.Request, out *io.PipeWriter, muted chan struct{}) {
	defer func() { _ = out.Close() }()
	collection := Collection(r.URL.Path)
	version := sample.Must(strconv.Atoi(r.URL.Query().Get("resourceVersion")))
	sendEvent := func(event watch.EventType, o Object) {
		writeJSON(out, metav1.WatchEvent{Type: string(event), Object: runtime.RawExtension{Object: o}})
	}
	for bookmarks := time.Tick(time.Minute); ; {
		var changes []change
		var changed chan struct{}
		s.withLock(func() {
			changes = s.history[min(version, len(s.history)):]
			changed = s.changed
		})
		for _, c := range changes {
			if c.collection == collection {
				sendEvent(c.event, c.object)
			}
		}
		version += len(changes)
		select {
		case <-changed:
		case <-bookmarks:
			sendEvent(watch.Bookmark, &metav1.PartialObjectMetadata{
				TypeMeta: kinds[collection], ResourceVersion: strconv.Itoa(version),
			})
		case <-muted:
			<-r.Context().Done()
			return
		case <-r.Context().Done():
			return
		}
	}
}
