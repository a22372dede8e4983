package migration

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash"
	"os"
	"time"

	"github.com/minio/highwayhash"

	"github.com/countersign/countersign/events/record"
)

// nats-server stores a stream in numbered block files, each a series of records:
//
//	length 4 | sequence 8 | time 8 | subject length 2 | subject | [header length 4 | header] | body | checksum 8
//
// They are read directly because the server silently truncates a block at its first corrupt record, and deletes what
// has expired by this machine's clock.
const (
	prefixSize, checksumSize = 22, 8
	hasHeaderBit             = 1 << 31
	deletedBits              = 3 << 62
)

func newChecksum(key string) hash.Hash64 {
	sum := sha256.Sum256([]byte(key))
	checksum, _ := highwayhash.New64(sum[:]) // the key has the required length
	return checksum
}

// readBlock returns the messages with a valid checksum, and whether the file ends in corrupt bytes.
func readBlock(path, stream string, number int) (messages []record.Row, hasCorruptEnd bool, _ error) {
	data, err := os.ReadFile(path)
	checksum := newChecksum(fmt.Sprint(stream, "-", number))
	for len(data) > 0 {
		message, length := parseMessage(data, checksum)
		hasCorruptEnd = length == 0
		data = data[max(length, 1):]
		if length > 0 && message.Position != 0 && message.Position&deletedBits == 0 {
			messages = append(messages, message)
		}
	}
	return messages, hasCorruptEnd, err
}

// parseMessage returns a length of 0 unless data starts with a valid record.
func parseMessage(data []byte, checksum hash.Hash64) (message record.Row, length int) {
	if len(data) < prefixSize+checksumSize {
		return message, 0
	}
	hasHeader := binary.LittleEndian.Uint32(data)&hasHeaderBit != 0
	length = int(binary.LittleEndian.Uint32(data) &^ hasHeaderBit)
	subjectEnd := prefixSize + int(binary.LittleEndian.Uint16(data[20:]))
	contentStart := subjectEnd
	if hasHeader {
		contentStart += 4
	}
	if length > len(data) || contentStart > length-checksumSize {
		return message, 0
	}
	message.Body = data[contentStart : length-checksumSize]
	checksum.Reset()
	for _, part := range [][]byte{data[4:20], data[prefixSize:subjectEnd], message.Body} {
		_, _ = checksum.Write(part)
	}
	if checksum.Sum64() != binary.LittleEndian.Uint64(data[length-checksumSize:]) {
		return message, 0
	}
	if hasHeader {
		end := int(binary.LittleEndian.Uint32(data[subjectEnd:])) // the checksum does not cover the header length
		if end > len(message.Body) || !bytes.HasSuffix(message.Body[:end], []byte("\r\n\r\n")) {
			return message, 0
		}
		_, source, _ := bytes.Cut(message.Body[:end], []byte(record.CopiedHeader+": "))
		source, _, _ = bytes.Cut(source, []byte("\r"))
		message.CopiedFrom = string(source)
		message.Body = message.Body[end:]
	}
	message.Position = binary.LittleEndian.Uint64(data[4:])
	message.Stored = time.Unix(0, int64(binary.LittleEndian.Uint64(data[12:]))).UTC()
	return message, length
}
