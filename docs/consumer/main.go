// Command consumer is an example of an external NATS consumer. It prints each issued certificate, resumes where it
// stopped, and warns if it has fallen behind the feed.
//
//	NATS_URL=nats://auditor:PASSWORD@HOST:4764 go run ./docs/consumer
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/countersign/countersign/events"
)

// positionFile stores the position of the last processed outcome, in the working directory.
const positionFile = "consumer.position"

func main() { log.Fatal(consumeOutcomes(context.Background())) }

func consumeOutcomes(ctx context.Context) error {
	lastPosition, err := loadPosition()
	if err != nil {
		return fmt.Errorf("read %s: %w", positionFile, err)
	}
	conn, err := nats.Connect(os.Getenv("NATS_URL"), nats.MaxReconnects(-1))
	if err != nil {
		return err
	}
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	consumer, err := js.Consumer(ctx, "OUTCOMES", "audit")
	if err != nil {
		return err
	}
	messages, err := consumer.Messages()
	if err != nil {
		return err
	}
	for {
		message, err := messages.Next()
		if err != nil {
			return err
		}
		position := getPosition(message.Headers())
		if position > lastPosition+1 {
			if err := reportMissedOutcomes(ctx, js, lastPosition); err != nil {
				return err
			}
		}
		if o, err := events.ParseOutcome(message.Data()); err != nil {
			log.Print(err)
		} else if o.Type == events.Issued {
			fmt.Println(o.Data.Holder, o.Data.Kind, o.Data.Serial, o.Data.NotAfter)
		}
		lastPosition = position
		if err := savePosition(position); err != nil {
			return err
		}
		// The ack is last, so a crash can repeat an outcome but not lose one. A duplicate has the same id.
		if err := message.Ack(); err != nil {
			return err
		}
	}
}

// getPosition returns 0 on an external server, whose stream is the complete record and has no such header.
func getPosition(header nats.Header) uint64 {
	position, _ := strconv.ParseUint(header.Get("Countersign-Position"), 10, 64)
	return position
}

// reportMissedOutcomes warns if the feed has discarded the outcome after lastPosition. A jump in positions alone does
// not show that, because unacknowledged messages are redelivered out of order.
func reportMissedOutcomes(ctx context.Context, js jetstream.JetStream, lastPosition uint64) error {
	stream, err := js.Stream(ctx, "OUTCOMES")
	if err != nil {
		return err
	}
	oldest, err := stream.GetMsg(ctx, 1, jetstream.WithGetMsgSubject("countersign.outcomes.>"))
	if err != nil {
		return fmt.Errorf("get the oldest message of the feed: %w", err)
	}
	if first := getPosition(oldest.Header); first > lastPosition+1 {
		//nolint:gosec // Only numbers are logged.
		log.Printf("positions %d to %d are not in the feed: catch up with countersign audit -o json",
			lastPosition+1, first-1)
	}
	return nil
}

func loadPosition() (uint64, error) {
	text, err := os.ReadFile(positionFile)
	if errors.Is(err, os.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return strconv.ParseUint(string(text), 10, 64)
}

func savePosition(position uint64) error {
	if err := os.WriteFile(positionFile+".new", strconv.AppendUint(nil, position, 10), 0o600); err != nil {
		return err
	}
	return os.Rename(positionFile+".new", positionFile)
}
