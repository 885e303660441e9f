<?xml version="1.0"?>
<!-- Challenges every call, answers its second try, and waits for its end. -->
<scenario name="carrier">
  <recv request="INVITE"/>
  <send><![CDATA[
    SIP/2.0 407 Proxy Authentication Required
    [last_Via:]
    [last_From:]
    [last_To:];tag=challenge-[call_number]
    [last_Call-ID:]
    [last_CSeq:]
    Proxy-Authenticate: Digest realm="carrier", nonce="1"
    Content-Length: 0
  ]]></send>
  <recv request="ACK"/>
  <recv request="INVITE"/>
  <send retrans="500"><![CDATA[
    SIP/2.0 200 OK
    [last_Via:]
    [last_Record-Route:]
    [last_From:]
    [last_To:];tag=carrier-[call_number]
    [last_Call-ID:]
    [last_CSeq:]
    Contact: <sip:carrier@[local_ip]:[local_port]>
    Content-Length: 0
  ]]></send>
  <recv request="ACK"/>
  <recv request="BYE"/>
  <send><![CDATA[
    SIP/2.0 200 OK
    [last_Via:]
    [last_From:]
    [last_To:]
    [last_Call-ID:]
    [last_CSeq:]
    Content-Length: 0
  ]]></send>
</scenario>
