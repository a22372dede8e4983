package kube

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// store adapts an Informer to cache.ReflectorStore.
type store[T any] struct{ *Informer[T] }

func getMeta[T any](object *T) metav1.Object { return any(object).(metav1.Object) }

func (s store[T]) Add(full any) error { return s.Update(full) }
func (s store[T]) Resync() error      { return nil }

func (s store[T]) Update(full any) error {
	s.handlerMu.Lock()
	defer s.handlerMu.Unlock()
	object := s.source.trim(full.(runtime.Object))
	name := getMeta(object).GetName()
	s.applyChange(name, Change[T]{Old: s.Get(name), New: object})
	return nil
}

func (s store[T]) Delete(full any) error {
	s.handlerMu.Lock()
	defer s.handlerMu.Unlock()
	object := s.source.trim(full.(runtime.Object))
	s.applyChange(getMeta(object).GetName(), Change[T]{Old: object})
	return nil
}

// Replace stores a list of trimmed objects, and calls the handlers for each listed and each removed object.
func (s store[T]) Replace(list []any, resourceVersion string) error {
	s.handlerMu.Lock()
	defer s.handlerMu.Unlock()
	listedNames := make(map[string]bool, len(list))
	for _, item := range list {
		current := getMeta(item.(*T))
		listedNames[current.GetName()] = true
		// After an etcd restore, different contents can have the same resourceVersion. No object is skipped, so
		// handlers must accept a Change whose Old and New are equal.
		s.applyChange(current.GetName(), Change[T]{Old: s.Get(current.GetName()), New: item.(*T)})
	}
	for _, old := range s.List() {
		if name := getMeta(old).GetName(); !listedNames[name] {
			s.applyChange(name, Change[T]{Old: old})
		}
	}
	s.UpdateResourceVersion(resourceVersion)
	s.health.recordList()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listCount++
	if s.listCount == 1 {
		close(s.synced)
	}
	return nil
}

// UpdateResourceVersion is called after each watch event, including bookmarks.
func (s store[T]) UpdateResourceVersion(resourceVersion string) {
	s.health.recordEvent()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version = ParseResourceVersion(resourceVersion)
	if s.versionChanged != nil {
		close(s.versionChanged)
		s.versionChanged = nil
	}
}

func (s store[T]) applyChange(name string, change Change[T]) {
	s.mu.Lock()
	if change.New == nil {
		delete(s.objects, name)
	} else {
		s.objects[name] = change.New
	}
	s.mu.Unlock()
	for _, handle := range s.handlers {
		handle(change)
	}
}
