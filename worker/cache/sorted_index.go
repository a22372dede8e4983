package cache

import (
	"slices"

	"github.com/countersign/countersign/events/kube"
)

// sortedIndex stores the CSRs of each key in sorted order, so that a binary search finds a CSR's rank
// even during a flood.
type sortedIndex[K comparable] struct {
	entries map[K][]*kube.CSR
	compare func(a, b *kube.CSR) int
}

func newSortedIndex[K comparable](compare func(a, b *kube.CSR) int) sortedIndex[K] {
	return sortedIndex[K]{entries: map[K][]*kube.CSR{}, compare: compare}
}

func (x sortedIndex[K]) findCSRIndex(key K, csr *kube.CSR) (index int, found bool) {
	return slices.BinarySearchFunc(x.entries[key], csr, x.compare)
}

func (x sortedIndex[K]) insertCSR(key K, csr *kube.CSR) {
	index, _ := x.findCSRIndex(key, csr)
	x.entries[key] = slices.Insert(x.entries[key], index, csr)
}

func (x sortedIndex[K]) deleteCSR(key K, csr *kube.CSR) {
	if index, found := x.findCSRIndex(key, csr); found {
		x.entries[key] = slices.Delete(x.entries[key], index, index+1)
	}
	if len(x.entries[key]) == 0 {
		delete(x.entries, key)
	}
}

// listCSRsAfter returns the CSRs of key that sort after csr.
func (x sortedIndex[K]) listCSRsAfter(key K, csr *kube.CSR) []*kube.CSR {
	index, found := x.findCSRIndex(key, csr)
	if found {
		index++
	}
	return x.entries[key][index:]
}
