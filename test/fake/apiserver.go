package fake

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	authzv1 "k8s.io/api/authorization/v1"
	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/countersign/countersign/test/sample"
)

// Collection is the API path of a resource.
type Collection string

// The collections.
const (
	CSRs            Collection = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
	Nodes           Collection = "/api/v1/nodes"
	Events          Collection = "/api/v1/namespaces/default/events"
	Leases          Collection = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
	ServiceCIDRs    Collection = "/apis/networking.k8s.io/v1/servicecidrs"
	Machines        Collection = "/apis/cluster.x-k8s.io/v1beta2/namespaces/fleet/machines"
	ManagedClusters Collection = "/apis/cluster.open-cluster-management.io/v1/managedclusters"
	ConfigMaps      Collection = "/api/v1/namespaces/kube-system/configmaps"

	AdmissionPolicies Collection = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"
)

var kinds = map[Collection]metav1.TypeMeta{
	CSRs:            {APIVersion: "certificates.k8s.io/v1", Kind: "CertificateSigningRequest"},
	Nodes:           {APIVersion: "v1", Kind: "Node"},
	Events:          {APIVersion: "v1", Kind: "Event"},
	Leases:          {APIVersion: "coordination.k8s.io/v1", Kind: "Lease"},
	ServiceCIDRs:    {APIVersion: "networking.k8s.io/v1", Kind: "ServiceCIDR"},
	Machines:        {APIVersion: "cluster.x-k8s.io/v1beta2", Kind: "Machine"},
	ManagedClusters: {APIVersion: "cluster.open-cluster-management.io/v1", Kind: "ManagedCluster"},
	ConfigMaps:      {APIVersion: "v1", Kind: "ConfigMap"},

	AdmissionPolicies: {APIVersion: "admissionregistration.k8s.io/v1", Kind: "ValidatingAdmissionPolicy"},
}

// Object is an object that the APIServer can store.
type Object interface {
	runtime.Object
	metav1.Object
}

type change struct {
	collection Collection
	event      watch.EventType
	object     Object
}

// APIServer is an http.RoundTripper that implements the API calls that Countersign makes.
type APIServer struct {
	mu          sync.Mutex
	history     []change // a change's resourceVersion is its index plus one
	changed     chan struct{}
	muted       chan struct{} // closed to stop the open watches from sending events
	objects     map[Collection]map[string]Object
	responses   map[string]string
	calls       []string
	certificate *x509.Certificate
	intercept   func(http.ResponseWriter, *http.Request) (handled bool)
	watches     sync.WaitGroup
	authorizer  func(user string, attributes *authzv1.ResourceAttributes) bool
}

func newAPIServer() *APIServer {
	s := &APIServer{changed: make(chan struct{}), objects: map[Collection]map[string]Object{}}
	s.muted = make(chan struct{})
	s.responses = map[string]string{"/version": `{"gitVersion": "v1.34.3"}`}
	for collection := range kinds {
		s.objects[collection] = map[string]Object{}
	}
	s.SetAuthorizer(func(string, *authzv1.ResourceAttributes) bool { return true })
	return s
}

func (s *APIServer) withLock(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

// SetInterceptor calls f before each request, and skips the default handler if f returns true. A nil f removes the
// interceptor.
func (s *APIServer) SetInterceptor(f func(http.ResponseWriter, *http.Request) (handled bool)) {
	s.withLock(func() { s.intercept = f })
}

// SetResponse sets the JSON response for path.
func (s *APIServer) SetResponse(path, text string) { s.withLock(func() { s.responses[path] = text }) }

// SetAuthorizer sets the authorizer. user is empty for a SelfSubjectAccessReview.
func (s *APIServer) SetAuthorizer(authorizer func(user string, attributes *authzv1.ResourceAttributes) bool) {
	s.withLock(func() { s.authorizer = authorizer })
}

// CountCalls counts the requests whose method and path, such as "GET /api/v1/nodes/a", contain text.
func (s *APIServer) CountCalls(text string) (count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, call := range s.calls {
		if strings.Contains(call, text) {
			count++
		}
	}
	return count
}

// Put creates or replaces an object.
func (s *APIServer) Put(collection Collection, o Object) {
	s.withLock(func() { s.putLocked(collection, o) })
}

func (s *APIServer) putLocked(collection Collection, o Object) {
	o = o.DeepCopyObject().(Object)
	event := watch.Modified
	old := s.objects[collection][o.GetName()]
	if old == nil {
		event = watch.Added
		old = &unstructured.Unstructured{}
		old.SetUID(uuid.NewUUID())
		old.SetCreationTimestamp(metav1.Now())
	}
	o.SetUID(old.GetUID())
	o.SetCreationTimestamp(old.GetCreationTimestamp())
	kind := kinds[collection]
	o.GetObjectKind().SetGroupVersionKind(kind.GroupVersionKind())
	s.commitChange(change{collection, event, o})
}

// Delete deletes an object.
func (s *APIServer) Delete(collection Collection, name string) {
	s.withLock(func() {
		s.commitChange(change{collection, watch.Deleted, s.objects[collection][name].DeepCopyObject().(Object)})
	})
}

func (s *APIServer) commitChange(c change) {
	s.history = append(s.history, c)
	c.object.SetResourceVersion(strconv.Itoa(len(s.history)))
	s.objects[c.collection][c.object.GetName()] = c.object
	if c.event == watch.Deleted {
		delete(s.objects[c.collection], c.object.GetName())
	}
	close(s.changed)
	s.changed = make(chan struct{})
}

// List returns copies of the objects in collection, sorted by name.
func (s *APIServer) List(collection Collection) (items []Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.objects[collection])) {
		items = append(items, s.objects[collection][name].DeepCopyObject().(Object))
	}
	return items
}

// TakeSnapshot returns a function that restores the current state, like an etcd restore. Open watches are not notified.
func (s *APIServer) TakeSnapshot() (restore func()) {
	var saved []change
	s.withLock(func() { saved = slices.Clone(s.history) })
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.history = nil
		for _, objects := range s.objects {
			clear(objects)
		}
		for _, c := range saved {
			s.commitChange(change{c.collection, c.event, c.object.DeepCopyObject().(Object)})
		}
	}
}

// RoundTrip implements http.RoundTripper.
func (s *APIServer) RoundTrip(r *http.Request) (*http.Response, error) {
	var intercept func(http.ResponseWriter, *http.Request) bool
	var state tls.ConnectionState
	s.withLock(func() {
		s.calls = append(s.calls, r.Method+" "+r.URL.Path)
		intercept = s.intercept
		state.PeerCertificates = []*x509.Certificate{s.certificate}
	})
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	w.Header().Set("Date", time.Now().UTC().Format(http.TimeFormat))
	handled := intercept != nil && intercept(w, r)
	watches := !handled && r.URL.Query().Get("watch") == "true"
	if !handled && !watches {
		s.withLock(func() { s.serveRequest(w, r) })
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	response := w.Result()
	response.TLS = &state
	response.Request = r
	if watches {
		body, events := io.Pipe()
		response.Body = watchBody{body, events}
		var muted chan struct{}
		s.withLock(func() { muted = s.muted })
		s.watches.Go(func() { s.serveWatch(r, events, muted) })
	}
	return response, nil
}

func (s *APIServer) serveRequest(w http.ResponseWriter, r *http.Request) {
	var sent runtime.Object
	if r.Method != http.MethodGet {
		sent, _, _ = scheme.Codecs.UniversalDeserializer().Decode(sample.Must(io.ReadAll(r.Body)), nil, nil)
	}
	switch o := sent.(type) {
	case nil:
		s.serveGet(w, r)
	case *authzv1.SubjectAccessReview:
		o.Status.Allowed = s.authorizer(o.Spec.User, o.Spec.ResourceAttributes)
		writeJSON(w, o)
	case *authzv1.SelfSubjectAccessReview:
		o.Status.Allowed = s.authorizer("", o.Spec.ResourceAttributes)
		writeJSON(w, o)
	case *corev1.Event:
		s.putLocked(Events, o)
		writeJSON(w, o)
	case *certv1.CertificateSigningRequest:
		stored, _ := s.objects[CSRs][o.Name].(*certv1.CertificateSigningRequest)
		if stored == nil {
			w.WriteHeader(http.StatusNotFound)
		} else if stored.UID != o.UID || stored.ResourceVersion != o.ResourceVersion {
			w.WriteHeader(http.StatusConflict)
		} else {
			s.putLocked(CSRs, withCondition(stored, o.Status.Conditions[0], r.URL.Query().Get("fieldManager")))
			writeJSON(w, o)
		}
	}
}

func (s *APIServer) serveGet(w http.ResponseWriter, r *http.Request) {
	collection := Collection(r.URL.Path)
	if object := s.objects[Collection(path.Dir(r.URL.Path))][path.Base(r.URL.Path)]; object != nil {
		writeJSON(w, object)
	} else if objects, found := s.objects[collection]; found {
		list := struct {
			metav1.TypeMeta
			Metadata metav1.ListMeta `json:"metadata"`
			Items    []Object        `json:"items"`
		}{TypeMeta: kinds[collection], Items: []Object{}}
		list.Kind += "List"
		list.Metadata.ResourceVersion = strconv.Itoa(len(s.history))
		selector := fields.ParseSelectorOrDie(r.URL.Query().Get("fieldSelector"))
		for _, object := range objects {
			if selector.Matches(getSelectableFields(object)) {
				list.Items = append(list.Items, object)
			}
		}
		writeJSON(w, list)
	} else if body, found := s.responses[r.URL.Path]; found {
		_, _ = io.WriteString(w, body)
	} else if r.URL.Path == "/apis/cluster.x-k8s.io" {
		writeJSON(w, metav1.APIGroup{PreferredVersion: metav1.GroupVersionForDiscovery{Version: "v1beta2"}})
	} else {
		w.WriteHeader(http.StatusNotFound)
	}
}

func getSelectableFields(o Object) fields.Set {
	set := fields.Set{"metadata.name": o.GetName()}
	if event, ok := o.(*corev1.Event); ok {
		set["involvedObject.uid"] = string(event.InvolvedObject.UID)
		set["reason"] = event.Reason
	}
	return set
}

func writeJSON[T any](w io.Writer, value T) { _ = json.NewEncoder(w).Encode(value) }
