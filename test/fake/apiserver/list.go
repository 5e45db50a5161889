package apiserver

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	fieldselect "k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
)

func (s *Server) handleList(address Address) Response {
	items, err := s.listMatchingObjects(address)
	if err != nil {
		return NewErrorResponse(apierrors.NewBadRequest(err.Error()))
	}
	body := []byte(`{"metadata":{`)
	if limit, _ := strconv.Atoi(address.Query.Get("limit")); limit > 0 { // A missing limit parses as 0.
		if size := min(limit, cmp.Or(s.PageSize, limit)); len(items) > size {
			body = append(body, `"continue":"`+strconv.Itoa(len(s.pages))+`"`...)
			s.pages = append(s.pages, items[size:])
			items = items[:size]
		}
	}
	body = append(body, `},"items":[`...)
	for i, item := range items {
		if i > 0 {
			body = append(body, ',')
		}
		body = append(body, item.JSON()...)
	}
	return Response{http.StatusOK, append(body, "]}"...)}
}

func (s *Server) listMatchingObjects(address Address) ([]*Object, error) {
	if token := address.Query.Get("continue"); token != "" {
		page, err := strconv.Atoi(token)
		if err != nil || page < 0 || page >= len(s.pages) {
			return nil, errors.New("continue key is not valid")
		}
		return s.pages[page], nil
	}
	labelSelector, labelErr := labels.Parse(address.Query.Get("labelSelector"))
	fieldSelector, fieldErr := fieldselect.ParseSelector(address.Query.Get("fieldSelector"))
	if err := errors.Join(labelErr, fieldErr); err != nil {
		return nil, err
	}
	objects := s.objects[address.getStorageKey()]
	if address.Query.Get("resourceVersion") == "0" {
		objects = s.getStaleObjects(address.getStorageKey())
	}
	return slices.DeleteFunc(sortObjects(objects), func(object *Object) bool {
		isOtherNamespace := address.Namespace != "" && object.GetString("metadata", "namespace") != address.Namespace
		return isOtherNamespace || !labelSelector.Matches(labelAdapter{object}) || !fieldSelector.Matches(fieldAdapter{object})
	}), nil
}

// getStaleObjects returns the objects of resource as they were before the last CacheLagWrites writes.
func (s *Server) getStaleObjects(resource string) map[string]*Object {
	objects := maps.Clone(s.objects[resource])
	for _, write := range slices.Backward(s.writeLog[max(0, len(s.writeLog)-s.CacheLagWrites):]) {
		switch {
		case write.getStorageKey() != resource:
		case write.Before == nil:
			delete(objects, write.key())
		default:
			objects[write.key()] = write.Before
		}
	}
	return objects
}

type labelAdapter struct{ *Object }

func (l labelAdapter) Has(key string) bool              { return l.GetField("metadata", "labels", key) != nil }
func (l labelAdapter) Get(key string) string            { return l.GetString("metadata", "labels", key) }
func (l labelAdapter) Lookup(key string) (string, bool) { return l.Get(key), l.Has(key) }

type fieldAdapter struct{ *Object }

func (f fieldAdapter) Has(path string) bool   { return f.Get(path) != "" }
func (f fieldAdapter) Get(path string) string { return f.GetString(strings.Split(path, ".")...) }
