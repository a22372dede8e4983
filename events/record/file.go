package record

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/countersign/countersign/events"
)

// maxOutcomeBytes exceeds the NATS payload limit, to allow for indentation.
const maxOutcomeBytes = 8 << 20

// ReadFile calls visit for each outcome that matches q in the output of `audit -o json`, which may be indented.
func ReadFile(file io.Reader, q Query, visit func(*Entry) error) error {
	text := &io.LimitedReader{R: bufio.NewReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))}
	decoder := json.NewDecoder(text)
	for number := 1; ; number++ {
		var raw json.RawMessage
		text.N = maxOutcomeBytes
		err := decoder.Decode(&raw)
		switch {
		case err != nil && text.N == 0:
			return fmt.Errorf("outcome %d exceeds 8 MiB", number)
		case errors.Is(err, io.EOF) && number == 1:
			return errors.New("the file contains no outcomes")
		case errors.Is(err, io.EOF):
			return nil
		case err != nil || bytes.HasPrefix(raw, []byte("[")):
			return fmt.Errorf("outcome %d is not a JSON object: expected the output of countersign audit -o json (%w)",
				number,
				cmp.Or(err, errors.New("got a JSON array")))
		}
		outcome, err := events.ParseOutcome(raw)
		if err != nil {
			return fmt.Errorf("outcome %d: %w", number, err)
		}
		if q.Matches(&outcome) {
			if err := visit(&Entry{Outcome: outcome, Raw: raw}); err != nil {
				return err
			}
		}
	}
}

// ResolveSerial scans a file for the request of the certificate with q.Serial.
func (q *Query) ResolveSerial(file io.Reader) error {
	return ReadFile(file, Query{Types: []events.Type{events.Issued}}, func(e *Entry) error {
		if e.Data.Serial == q.Serial {
			q.serialUIDs = append(q.serialUIDs, e.Data.UID)
		}
		return nil
	})
}
