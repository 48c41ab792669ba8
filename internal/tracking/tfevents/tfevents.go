// Package tfevents encodes the records of TensorBoard's event files.
package tfevents

import (
	"encoding/binary"
	"hash/crc32"
	"maps"
	"math"
	"math/bits"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// The numbers of the fields of TensorBoard's messages, and of the one status that is used.
const (
	eventTime, eventStep, eventVersion, eventSummary, eventSession = 1, 2, 3, 5, 7

	summaryValue          = 1
	valueTag, valueSimple = 1, 2
	sessionStatus         = 1
	sessionStart          = 1
)

// Start returns what a file begins with. It also makes a TensorBoard that is running forget the folder's earlier files.
func Start(at time.Time) []byte {
	session := protowire.AppendVarint(protowire.AppendTag(nil, sessionStatus, protowire.VarintType), sessionStart)
	return append(record(at, 0, eventVersion, []byte("brain.Event:2")), record(at, 0, eventSession, session)...)
}

// Scalars returns the record of a step. The format rounds values to float32.
func Scalars(at time.Time, step int, values map[string]float64) []byte {
	var summary []byte
	for _, name := range slices.Sorted(maps.Keys(values)) {
		value := protowire.AppendTag(appendField(nil, valueTag, []byte(name)), valueSimple, protowire.Fixed32Type)
		summary = appendField(summary, summaryValue, protowire.AppendFixed32(value, math.Float32bits(float32(values[name]))))
	}
	return record(at, step, eventSummary, summary)
}

func appendField(b []byte, number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(b, number, protowire.BytesType), content)
}

// record is an event's length and then the event, each followed by its checksum.
func record(at time.Time, step int, kind protowire.Number, content []byte) []byte {
	event := protowire.AppendFixed64(protowire.AppendTag(nil, eventTime, protowire.Fixed64Type), math.Float64bits(float64(at.UnixMicro())/1e6))
	event = protowire.AppendVarint(protowire.AppendTag(event, eventStep, protowire.VarintType), uint64(step))
	event = appendField(event, kind, content)
	return append(checked(binary.LittleEndian.AppendUint64(nil, uint64(len(event)))), checked(event)...)
}

func checked(b []byte) []byte {
	sum := crc32.Checksum(b, crc32.MakeTable(crc32.Castagnoli))
	return binary.LittleEndian.AppendUint32(b, bits.RotateLeft32(sum, -15)+0xa282ead8)
}
