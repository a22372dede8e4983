package admission

import (
	"encoding/json"
	"fmt"
	"io"
	"mime"
	"net/http"
	"regexp"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/countersign/countersign/events"
)

// httpError is an error with the HTTP status to respond with.
type httpError struct {
	status int
	error
}

func newHTTPError(status int, format string, values ...any) *httpError {
	return &httpError{status, fmt.Errorf(format, values...)}
}

// maxBodyBytes fits an object and its old version at the API server's size limit, unless JSON escaping expands them.
const maxBodyBytes = 7 << 20

// uidPattern matches the UID of a review, which the API server encodes before any user-controlled field.
var uidPattern = regexp.MustCompile(`"uid":"([0-9a-f-]{36})"`)

// readRequest decodes the AdmissionRequest in r. If decoding fails and the path has a valid token, it returns the
// request's UID with the error, so that the caller can reject the request.
func readRequest(r *http.Request, trust trustLevel) (*admissionv1.AdmissionRequest, *httpError) {
	if r.Method != http.MethodPost {
		return nil,
			newHTTPError(http.StatusMethodNotAllowed, "invalid method %q: expected POST", events.Truncate(r.Method, 16))
	}
	if contentType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); contentType != runtime.ContentTypeJSON {
		return nil, newHTTPError(http.StatusUnsupportedMediaType, "invalid Content-Type %q: expected application/json",
			events.Truncate(contentType, 64))
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, maxBodyBytes+1))
	if err != nil {
		return nil, newHTTPError(http.StatusBadRequest, "read request body: %w", err)
	}
	request, httpErr := decodeRequest(body)
	if httpErr != nil && trust != trustNone {
		_, _ = io.Copy(io.Discard, r.Body) // otherwise the client may not receive the response
		if uid := uidPattern.FindSubmatch(body[:min(len(body), 1024)]); uid != nil {
			request = &admissionv1.AdmissionRequest{UID: types.UID(uid[1])}
		}
	}
	return request, httpErr
}

func decodeRequest(body []byte) (*admissionv1.AdmissionRequest, *httpError) {
	if len(body) > maxBodyBytes {
		return nil, newHTTPError(http.StatusRequestEntityTooLarge, "the body is over 7 MiB")
	}
	var review admissionv1.AdmissionReview
	switch err := json.Unmarshal(body, &review); {
	case err != nil:
		return nil, newHTTPError(http.StatusBadRequest, "decode AdmissionReview: %w", err)
	case review.Request == nil:
		return nil, newHTTPError(http.StatusBadRequest, "AdmissionReview has no request field")
	case review.APIVersion != admissionv1.SchemeGroupVersion.String():
		return nil, newHTTPError(http.StatusBadRequest, "invalid apiVersion %q: expected admission.k8s.io/v1",
			events.Truncate(review.APIVersion, 64))
	}
	return review.Request, nil
}

// writeResponse writes reviewResponse as an AdmissionReview, and returns the value of the metrics' result label.
func writeResponse(w http.ResponseWriter, uid types.UID, reviewResponse Response) (result string, _ error) {
	response := &admissionv1.AdmissionResponse{UID: uid, Allowed: reviewResponse.Rejection == "",
		Warnings: reviewResponse.Warnings}
	switch result = "allowed"; {
	case !response.Allowed:
		result = "refused"
		response.Result = &metav1.Status{
			Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: reviewResponse.Rejection,
		}
	case len(reviewResponse.Warnings) > 0:
		result = "warned"
	}
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	kind := metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: "AdmissionReview"}
	return result, json.NewEncoder(w).Encode(admissionv1.AdmissionReview{TypeMeta: kind, Response: response})
}
