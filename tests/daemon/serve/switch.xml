<?xml version="1.0"?>
<!-- Asks a redirect server about a call from [line] to [service]. It logs the answer, and a 302's Contact. -->
<scenario name="switch">
  <send retrans="500"><![CDATA[
    INVITE sip:[service]@[remote_ip]:[remote_port] SIP/2.0
    Via: SIP/2.0/UDP [local_ip]:[local_port];branch=[branch]
    From: <sip:[line]@[local_ip]>;tag=[pid]-[call_number]
    To: <sip:[service]@[remote_ip]>
    Call-ID: [call_id]
    CSeq: 1 INVITE
    Contact: <sip:[line]@[local_ip]:[local_port]>
    Max-Forwards: 70
    Content-Length: 0
  ]]></send>
  <recv response="603" optional="true" next="answered"><action><log message="603"/></action></recv>
  <recv response="404" optional="true" next="answered"><action><log message="404"/></action></recv>
  <recv response="302"><action>
    <ereg regexp="Contact: [^[:cntrl:]]*" search_in="msg" check_it="true" assign_to="contact"/>
    <log message="302 [$contact]"/>
  </action></recv>
  <label id="answered"/>
  <send><![CDATA[
    ACK sip:[service]@[remote_ip]:[remote_port] SIP/2.0
    [last_Via:]
    [last_From:]
    [last_To:]
    Call-ID: [call_id]
    CSeq: 1 ACK
    Max-Forwards: 70
    Content-Length: 0
  ]]></send>
</scenario>
